"""From labelled directories to batches of scenes and targets."""
