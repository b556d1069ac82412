"""What both track models share: the sticky HDP prior, and the bases of likelihoods and steps."""
