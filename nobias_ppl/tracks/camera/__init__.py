"""The default track model, with the camera's blur and noise in the likelihood."""
