"""Runs a recording through the pipeline."""
