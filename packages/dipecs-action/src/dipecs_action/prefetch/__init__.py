"""Reads files into the page cache."""
