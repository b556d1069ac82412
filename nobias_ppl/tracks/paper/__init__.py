"""The sticky HDP-HMM as the NOBIAS paper has it."""
