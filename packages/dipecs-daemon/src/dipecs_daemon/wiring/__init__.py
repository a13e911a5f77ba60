"""Connects sources, phones and language models to the running daemon."""
