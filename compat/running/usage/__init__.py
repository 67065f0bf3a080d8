"""Reads a project's code and configs, and hands them to the `usage` check."""
