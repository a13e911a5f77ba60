"""The decision backends of DiPECS: rules, next-app model and router."""
