"""Turns a request in words into a proposed config change, with a language model."""
