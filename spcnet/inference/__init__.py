"""Running the network over an image: scale estimation, tiles, proposals and executors."""
