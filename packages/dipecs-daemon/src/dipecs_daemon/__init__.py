"""The DiPECS daemon and its command-line tool."""

__version__ = "0.5.0"
