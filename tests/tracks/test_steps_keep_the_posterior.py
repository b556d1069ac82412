"""Geweke tests and quick calibration studies of both track steps, and their power to fail."""

from functools import cache

import numpy as np
import pytest

from nobias_ppl.tracks.camera.sampler import mode_proposals
from samplers import camera_calibration, hdp_hmm_calibration
from samplers.ranks import passes
from tests.tracks.small import Z_LIMIT, z_score

STUDIES = {"camera": camera_calibration, "hdp_hmm": hdp_hmm_calibration}


@cache
def tiny(name):
    """With few steps the data hardly hold the chain back, so it roams the prior quickly."""
    study = STUDIES[name].study(n_tracks=3, n_steps=4)
    prior = np.array([found for found, _ in study.prior(4000, np.random.default_rng(0))], float)
    return study, prior


def geweke_scores(name, iterations):
    """Standardised errors of the mean and the variance of each quantity."""
    study, prior = tiny(name)
    chain = study.geweke(iterations, np.random.default_rng(1))
    centre = prior.mean(axis=0)
    chain, prior = (np.hstack([x, (x - centre) ** 2]) for x in (chain, prior))
    errors = prior.std(axis=0) / np.sqrt(len(prior))
    return np.abs([z_score(*row) for row in zip(chain.T, prior.mean(axis=0), errors, strict=True)])


@pytest.mark.parametrize("name", STUDIES)
def test_geweke_of_the_whole_step(name):
    assert geweke_scores(name, 3000).max() < Z_LIMIT


@pytest.mark.parametrize("bug", [None, "jacobian"])
def test_splits_and_merges_alone_keep_the_count(bug, monkeypatch):
    monkeypatch.setattr(mode_proposals, "jump", lambda space, state, *_: state)
    monkeypatch.setattr(camera_calibration.jumps, "birth_or_death", lambda space, state, _: state)
    with camera_calibration.planted(bug):
        assert (geweke_scores("camera", 2500).max() < Z_LIMIT) == (bug is None)


def test_births_and_deaths_alone_keep_the_count(monkeypatch):
    monkeypatch.setattr(mode_proposals, "jump", lambda space, state, *_: state)
    monkeypatch.setattr(camera_calibration.jumps, "split_or_merge", lambda space, state, _: state)
    assert geweke_scores("camera", 2500).max() < Z_LIMIT


@pytest.mark.parametrize(
    ("name", "replicates", "thin", "bug"),
    [
        ("camera", 20, 3, None),
        ("camera", 20, 1, "constant"),
        ("hdp_hmm", 50, 6, None),
        ("hdp_hmm", 50, 6, "overrides"),
    ],
)
def test_calibration_passes_unless_a_bug_is_planted(name, replicates, thin, bug):
    with STUDIES[name].planted(bug):
        found = STUDIES[name].study().ranks(replicates, thin, np.random.default_rng(0))
    assert passes(found) == (bug is None)
