"""The reversible-jump step. samplers/reversible_jump.md derives it."""
