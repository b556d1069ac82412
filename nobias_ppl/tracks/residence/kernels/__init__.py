"""The compiled likelihood of the tracks' spans."""
