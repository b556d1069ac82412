"""The paper's model on arrays. Nothing here knows of PyMC."""
