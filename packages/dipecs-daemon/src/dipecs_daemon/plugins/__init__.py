"""Plugins: child processes that add a source, a backend or an action."""
