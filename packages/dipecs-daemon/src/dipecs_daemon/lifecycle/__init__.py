"""The daemon as a process: its lock, logs, health and supervised sources."""
