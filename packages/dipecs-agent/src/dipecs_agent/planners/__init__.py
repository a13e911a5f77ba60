"""The local backends, which turn a window and a situation into proposals."""
