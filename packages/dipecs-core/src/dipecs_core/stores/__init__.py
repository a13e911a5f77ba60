"""What outlives the process: one SQLite file, and the decision records in it."""
