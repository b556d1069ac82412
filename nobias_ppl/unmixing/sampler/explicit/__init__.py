"""The sampler of ``LinearMixture``, whose scores are variables of the model."""
