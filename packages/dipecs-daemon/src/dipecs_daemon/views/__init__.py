"""Renders the daemon's answers as text, HTML and Prometheus metrics."""
