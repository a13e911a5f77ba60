"""Sources that listen to one user's desktop session: notifications, the screen and the focus."""
