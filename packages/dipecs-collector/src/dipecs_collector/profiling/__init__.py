"""Records which files and pages a launch reads."""
