"""Measurements of speed, memory and accuracy. They run from a checkout."""
