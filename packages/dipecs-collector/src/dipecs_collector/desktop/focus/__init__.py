"""Which app has the focus, with one module for each kind of desktop."""
