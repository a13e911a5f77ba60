"""The control socket. Programs import the client and its messages from here."""
