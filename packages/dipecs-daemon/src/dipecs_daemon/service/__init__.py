"""The systemd units, and putting them in place."""
