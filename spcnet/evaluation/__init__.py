"""Scoring predicted cells against ground-truth labels."""
