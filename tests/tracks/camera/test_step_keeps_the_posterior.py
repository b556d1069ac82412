"""Geweke tests and a quick calibration study of the camera step, and their power to fail."""

from functools import cache

import numpy as np
import pytest

from nobias_ppl.tracks.camera.sampler import jumps, mode_moves
from samplers import camera_calibration
from samplers.ranks import passes
from tests.tracks.small import Z_LIMIT, z_score


@cache
def tiny():
    """With few steps the data hardly hold the chain back, so it roams the prior quickly."""
    study = camera_calibration.study(n_tracks=3, n_steps=4)
    prior = np.array([found for found, _ in study.prior(3000, np.random.default_rng(0))], float)
    return study, prior


def worst_score(iterations):
    """The largest standardised error of the mean or the variance of any quantity."""
    study, prior = tiny()
    chain = study.geweke(iterations, np.random.default_rng(1))
    centre = prior.mean(axis=0)
    chain, prior = (np.hstack([x, (x - centre) ** 2]) for x in (chain, prior))
    errors = prior.std(axis=0) / np.sqrt(len(prior))
    rows = zip(chain.T, prior.mean(axis=0), errors, strict=True)
    return max(abs(z_score(*row)) for row in rows)


def without(monkeypatch, *moves):
    for module, name in moves:
        monkeypatch.setattr(module, name, lambda target, state, *_: state)


@pytest.mark.parametrize("bug", [None, "kind"])
def test_geweke_of_the_whole_step(bug):
    with camera_calibration.planted(bug):
        assert (worst_score(1500) < Z_LIMIT) == (bug is None)


@pytest.mark.parametrize("bug", [None, pytest.param("jacobian", marks=pytest.mark.slow)])
def test_splits_and_merges_alone_keep_the_count(bug, monkeypatch):
    without(monkeypatch, (mode_moves, "jump"), (jumps, "birth_or_death"))
    with camera_calibration.planted(bug):
        assert (worst_score(1500) < Z_LIMIT) == (bug is None)


def test_births_and_deaths_alone_keep_the_count(monkeypatch):
    without(monkeypatch, (mode_moves, "jump"), (jumps, "split_or_merge"))
    assert worst_score(1500) < Z_LIMIT


@pytest.mark.parametrize("bug", [None, pytest.param("constant", marks=pytest.mark.slow)])
def test_calibration_passes_unless_a_bug_is_planted(bug):
    with camera_calibration.planted(bug):
        found = camera_calibration.study().ranks(16, 3, np.random.default_rng(0))
    assert passes(found) == (bug is None)
