"""The blocked Gibbs sampler of the sticky HDP-HMM. samplers/hdp_hmm.md derives it."""
