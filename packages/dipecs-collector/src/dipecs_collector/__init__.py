"""The sources of DiPECS: processes, files, pressure and the desktop."""
