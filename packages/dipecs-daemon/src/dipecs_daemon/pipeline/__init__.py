"""One owner's path from an event to a recorded decision."""
