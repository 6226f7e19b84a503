"""SPCNet against the real StarDist package, which runs in an environment of its own."""
