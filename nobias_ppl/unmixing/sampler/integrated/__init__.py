"""The sampler of ``IntegratedMixture``, whose scores are drawn afterwards."""
