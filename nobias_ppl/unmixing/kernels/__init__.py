"""The unmixing model on arrays. Nothing here knows of PyMC."""
