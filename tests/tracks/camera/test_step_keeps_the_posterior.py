"""The camera step against enumeration, Geweke's test and importance sampling from the prior."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from nobias_ppl.tracks.camera.sampler import moves, weighing
from samplers import camera_calibration
from samplers.ranks import KEPT_DRAWS, passes
from tests.tracks.small import Z_LIMIT, weighted_mean, z_score


@cache
def tiny():
    """With few steps the data hardly hold the chain back, so it roams the prior quickly."""
    study = camera_calibration.study(n_tracks=3, n_steps=4)
    drawn = study.prior(4000, np.random.default_rng(0))
    return study, np.array([found for found, _ in drawn], float), [values for _, values in drawn]


def with_squares(quantities):
    return np.hstack([quantities, (quantities - tiny()[1].mean(axis=0)) ** 2]).T


def test_proposals_that_last_for_their_weights_have_the_wanted_distribution():
    wanted, proposed = np.array([0.5, 0.3, 0.2, 0]), np.array([0.05, 0.3, 0.45, 0.2])
    points = [SimpleNamespace(k=k, log_weight=np.log(wanted[k] / proposed[k])) for k in range(3)]
    # The estimate of the evidence sets only the pace.
    proposal = SimpleNamespace(
        log_mass=0.7, fresh=lambda rng: rng.choice([*points, None], p=proposed)
    )
    rng, here, left, chain = np.random.default_rng(0), points[0], 1.0, []
    for _ in range(10_000):
        here, left = moves.renew(proposal, here, left, 1.3, rng)
        chain.append(here.k)
    assert max(abs(z_score(np.equal(chain, k), wanted[k])) for k in range(3)) < Z_LIMIT


@pytest.mark.parametrize("bug", [None, "tails"])
def test_geweke_of_the_moves_that_need_no_good_proposal(bug, monkeypatch):
    monkeypatch.setattr(weighing, "_POOR", 1.0)
    monkeypatch.setattr(weighing, "_ENOUGH", (0,))
    study, prior, _ = tiny()
    with camera_calibration.planted(bug):
        chain = study.geweke(1200, np.random.default_rng(1))
    assert not study.step.memory["pace"].renewing
    pairs = zip(with_squares(chain), with_squares(prior), strict=True)
    worst = max(abs(z_score(x, y.mean(), y.std() / len(y) ** 0.5)) for x, y in pairs)
    assert (worst < Z_LIMIT) == (bug is None)


@pytest.mark.parametrize("bug", [None, "constant"])
def test_a_whole_run_has_the_posterior_of_importance_sampling(bug):
    study, prior, values = tiny()
    displacement = np.random.default_rng(2).normal(
        size=study.step.target.data[0].displacement.shape
    )
    camera_calibration.observe(
        study.step, displacement * np.linspace(0.5, 2, len(displacement))[:, None]
    )
    data, setup = study.step.target.data[0], study.step.target.setups[0]
    logs = np.array([data.total(setup.in_use(*x[len(study.names) :])) for x in values])
    with camera_calibration.planted(bug):
        chain = study.run(1200, 1, np.random.default_rng(3))
    assert study.step.memory["pace"].renewing
    pairs = zip(with_squares(chain), with_squares(prior), strict=True)
    worst = max(abs(z_score(x, *weighted_mean(y, logs))) for x, y in pairs)
    assert (worst < Z_LIMIT) == (bug is None)


@pytest.mark.parametrize(("shift", "width"), [(0, 1), (0.5, 1), (0, 0.5)])
def test_the_calibration_study_is_large_enough(shift, width):
    """It must catch one quantity that is off by half its standard deviation, or half as wide."""
    rng, caught = np.random.default_rng(0), []
    shape = camera_calibration.REPLICATES, len(camera_calibration.QUANTITIES)
    for _ in range(300):
        draws = rng.normal(size=(KEPT_DRAWS, *shape))
        draws[..., 0] = shift + width * draws[..., 0]
        caught.append(not passes((draws < rng.normal(size=shape)).sum(axis=0)))
    assert np.mean(caught) < 0.03 if (shift, width) == (0, 1) else np.mean(caught) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("bug", [None, *camera_calibration.BUGS])
def test_calibration_passes_unless_a_bug_is_planted(bug):
    with camera_calibration.planted(bug):
        found = camera_calibration.StudyWithEnds().ranks(40, 5, np.random.default_rng(0))
    assert passes(found) == (bug is None)
