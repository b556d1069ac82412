"""A Geweke test and a quick calibration study of the whole step, and their power to fail."""

from functools import cache

import numpy as np
import pytest

from samplers import hdp_hmm_calibration
from samplers.ranks import passes
from tests.tracks.small import Z_LIMIT, z_score

study = cache(hdp_hmm_calibration.study)


def test_geweke_of_the_whole_step():
    """With few steps the data hardly hold the chain back, so it roams the prior quickly."""
    tiny = study(n_tracks=3, n_steps=4)
    prior = np.array([found for found, _ in tiny.prior(4000, np.random.default_rng(0))], float)
    chain, centre = tiny.geweke(3000, np.random.default_rng(1)), prior.mean(axis=0)
    chain, prior = (np.hstack([x, (x - centre) ** 2]) for x in (chain, prior))
    errors = prior.std(axis=0) / np.sqrt(len(prior))
    scores = [z_score(*row) for row in zip(chain.T, prior.mean(axis=0), errors, strict=True)]
    assert np.abs(scores).max() < Z_LIMIT


@pytest.mark.parametrize("bug", [None, pytest.param("overrides", marks=pytest.mark.slow)])
def test_calibration_passes_unless_a_bug_is_planted(bug):
    with hdp_hmm_calibration.planted(bug):
        found = study().ranks(replicates=100, thin=4, rng=np.random.default_rng(0))
    assert passes(found) == (bug is None)
