"""Maps where pairs of packages stop working together, by walking the boundary."""
