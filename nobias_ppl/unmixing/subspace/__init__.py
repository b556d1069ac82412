"""All that unmixing takes from a matrix before sampling: its axes, and the priors set on them."""
