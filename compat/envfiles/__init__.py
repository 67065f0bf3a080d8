"""Readers of the files in which people list their environments."""
