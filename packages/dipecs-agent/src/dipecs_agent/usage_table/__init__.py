"""Reads a table of who used which app when. Importing this loads dateutil."""

from dipecs_agent.usage_table.reader import read_usage

__all__ = ["read_usage"]
