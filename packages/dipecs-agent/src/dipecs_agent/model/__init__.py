"""The next-app model."""
