"""Reads a user's own lock and project exactly enough to install them."""
