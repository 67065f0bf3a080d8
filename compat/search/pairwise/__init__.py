"""Chooses stacks round by round, until each pair of versions has been tried."""
