"""Reads a project's Python, without running it, for what it takes from a stack. The `usage` check looks that up."""
