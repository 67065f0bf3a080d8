"""What the checks share. Editing a module here gives a new version to the checks that import it."""
