"""Changes the config file. Only commands import this."""
