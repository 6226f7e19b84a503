"""The real StarDist package as a baseline. It runs in an environment of its own."""
