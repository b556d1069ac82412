"""NOBIAS: the diffusive states in single-molecule tracks."""
