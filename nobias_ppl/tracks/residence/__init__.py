"""Residence times: how many kinds of stay there are, and how long each lasts."""
