"""The types, protocols and JSON formats of DiPECS."""
