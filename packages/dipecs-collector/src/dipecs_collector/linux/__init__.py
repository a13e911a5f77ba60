"""Linux kernel interfaces. Nothing here knows of apps or of DiPECS events."""
