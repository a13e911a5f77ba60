"""Changing the config file, by key or in words. Only commands import this; the daemon does not."""
