"""Saving work: results that carry over from another lock, and warm starts."""
