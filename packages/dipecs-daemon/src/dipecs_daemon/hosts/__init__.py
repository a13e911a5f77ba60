"""The machines that actions run on: this one, or a phone."""
