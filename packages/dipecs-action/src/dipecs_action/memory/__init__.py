"""Protects, reclaims and pages in the memory of running apps."""
