"""The ``nobias`` command."""
