"""From draws to the factors that are reported, and their tables."""
