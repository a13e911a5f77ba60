"""Maps a process, a desktop entry or a name to an app id."""
