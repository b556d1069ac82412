"""The simulations and fits that make the classifier's weights."""
