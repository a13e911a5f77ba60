"""Survives a corrupt or unwritable state file, and scrubs deleted rows out of it."""
