"""From pixels to the network's input: scale, optical density, orientation and tiles."""
