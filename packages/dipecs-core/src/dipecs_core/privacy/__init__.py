"""Takes private text and paths out of events."""
