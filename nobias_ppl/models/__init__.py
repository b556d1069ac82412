"""Functions that return a ``pm.Model``."""
