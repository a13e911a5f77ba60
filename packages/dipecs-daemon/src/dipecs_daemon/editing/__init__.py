"""Edits the config file for ``dipecs config`` and ``ask``. The daemon never imports this."""
