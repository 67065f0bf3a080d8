"""Notes what the processes of a check use of their environment."""
