"""The interfaces between the layers."""
