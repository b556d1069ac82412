"""The camera likelihood on arrays. Nothing here knows of PyMC."""
