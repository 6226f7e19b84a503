"""A user's corrections: a corrected image's cells are a `Document`, which only edits change."""
