"""Synthetic Pap smears, generated from a seed: for examples, tests and training.

`px_per_um` is the resolution to render at. A number that is multiplied by it is a length in micrometres.
"""
