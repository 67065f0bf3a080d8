"""Finds the releases that broke a stack, between a good lock and a bad one."""
