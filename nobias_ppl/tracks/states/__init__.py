"""From draws to the states that are reported, and their tables."""
