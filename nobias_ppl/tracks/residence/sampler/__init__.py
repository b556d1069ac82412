"""The step method of the residence model."""
