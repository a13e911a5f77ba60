"""Paths and pids, which backends never see."""
