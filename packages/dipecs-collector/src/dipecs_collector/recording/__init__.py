"""Seeing what a launch reads, for ``recorder.py``."""
