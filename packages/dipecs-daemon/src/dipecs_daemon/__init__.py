"""The DiPECS daemon and its command-line tool."""
