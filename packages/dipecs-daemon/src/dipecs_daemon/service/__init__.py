"""The systemd unit templates, and the code that installs them."""
