"""`compat try`: whether a move from the user's own lock is safe."""
