"""Reads and validates the TOML config."""
