"""Tables of the config."""
