"""Finds the release at fault and the pin that mends it, and chooses stacks in the light of results."""
