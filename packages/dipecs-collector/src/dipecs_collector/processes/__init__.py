"""Tracks processes and groups them into launches."""
