"""Types and parsers for processes, mounts, memory and phones."""
