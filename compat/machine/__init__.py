"""What this machine offers, and how checks share it."""
