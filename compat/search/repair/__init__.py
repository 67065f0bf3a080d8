"""Finds the pins that make a broken stack pass."""
