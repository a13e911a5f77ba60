"""What the daemon knows, laid out for people and for scrapers. Nothing here does I/O."""
