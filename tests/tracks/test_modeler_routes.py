"""What a modeler writes around ``CameraTracks``, against sums and densities worked out here."""

import itertools
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.logprob.utils import ParameterValueError
from scipy import stats

import nobias_ppl as nb
from nobias_ppl.inference.model_graph import ModelFactors
from nobias_ppl.tracks.camera.parameters import PARAMETERS, layout
from nobias_ppl.tracks.camera.sampler.graph_reuse import reused
from nobias_ppl.tracks.states.histograms import angle_shares
from tests.tracks.small import random_walks, tracks_from

TRACKS = random_walks([4, 3, 4], scales=(0.3, 1.0), frame_interval=0.5)
STEPS = [np.diff(path, axis=0) for path in np.split(TRACKS.positions, TRACKS.starts[1:-1])]
TWO = {"initial": np.array([0.3, 0.7]), "transition": np.array([[0.9, 0.1], [0.4, 0.6]])}
SHARP = {"localization_error": 0, "exposure": 0}


@pytest.fixture(autouse=True)
def without_compiling():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def logp(tracks=TRACKS, **parameters):
    variable = nb.CameraTracks.dist(tracks, **parameters)
    return pm.logp(variable, variable.owner.op.links.displacement)


def over_paths(steps, variances, initial, matrices):
    """The log density of independent steps, with ``matrices[i]`` between steps i and i + 1."""
    total = 0
    for path in itertools.product(range(len(initial)), repeat=len(steps)):
        moves = [matrix[a, b] for matrix, a, b in zip(matrices, path, path[1:], strict=False)]
        densities = stats.norm.pdf(steps, scale=np.sqrt(variances)[list(path), None])
        total += initial[path[0]] * np.prod(moves) * densities.prod()
    return np.log(total)


@pytest.mark.parametrize(
    "slip", [{"initial": np.ones(2)}, {"transition": TWO["transition"].T}], ids=lambda x: [*x][0]
)
def test_rows_that_are_not_probabilities_have_no_density(slip):
    with pytest.raises(ParameterValueError, match="sum to 1"):
        logp(D=[0.1, 1], **SHARP, **TWO | slip).eval()


@pytest.mark.parametrize("tau", [0.07, 0.3, 0.9, 11.0])
def test_a_persistent_walk_without_blur_has_its_gaussian_density(tau):
    def msd(t, exp=np.exp):
        return t - tau * (1 - exp(-t / tau))

    def seen(t):
        return msd(abs(t)) + 0.02 * (t != 0)

    lag = 0.5 * np.subtract.outer(np.arange(6), np.arange(6))
    law = stats.multivariate_normal(cov=(seen(lag + 0.5) + seen(lag - 0.5)) / 2 - seen(lag), seed=1)
    steps = law.rvs((3, 2))  # tracks, axes, steps
    tracks = tracks_from([np.vstack([[0, 0], x.T.cumsum(axis=0)]) for x in steps])
    one = {"initial": [1.0], "transition": [[1.0]], "localization_error": 0.1, "exposure": 0}
    found = logp(tracks, msd=lambda t: msd(t, pt.exp)[None], **one).eval()
    np.testing.assert_allclose(found, law.logpdf(steps).sum(axis=1), atol=0.01)


def test_a_points_matrix_sets_the_state_of_the_step_that_starts_at_the_next_point():
    stay = np.random.default_rng(0).uniform(0.05, 0.95, (len(TRACKS.frames), 2))
    stay[TRACKS.starts[:-1]] = stay[0]
    matrices = np.array([[[a, 1 - a], [1 - b, b]] for a, b in stay])
    found = logp(D=[0.1, 1], initial=TWO["initial"], transition=matrices, on_boundary=1, **SHARP)
    owns = np.split(matrices, TRACKS.starts[1:-1])

    def expected(shift):
        pairs = zip(STEPS, owns, strict=True)
        return [over_paths(x, np.array([0.1, 1]), TWO["initial"], own[shift:]) for x, own in pairs]

    np.testing.assert_allclose(found.eval(), expected(0), atol=1e-3)
    assert not np.allclose(expected(0), expected(1), atol=0.05)


def recorded(draws, fitted):
    """A camera fit of these two-slot draws, as much of it as scoring reads."""
    places = layout(2, 2, 0)
    values = places.unpack(np.array([[[places.pack(draw)] for draw in draws]]))
    lead = ("chain", "draw", "likelihood")
    records = {k: ((*lead, *PARAMETERS[k].dims), x) for k, x in values.items() if x.size}
    records["frame_interval"] = lead, np.full((1, len(draws), 1), 0.5)
    records["n_components"] = lead[:2], [[draw["n"] for draw in draws]]
    groups = {"components": xr.Dataset(records), "tracks": fitted.to_dataset(), "states": None}
    return xr.DataTree.from_dict(groups)


def test_a_score_is_the_density_averaged_over_draws_of_every_count():
    two = TWO | {"n": 2, "D": [[0.1], [1.0]], "on_boundary": 1}
    one = {"n": 1, "D": [[0.4], [9.0]], "initial": [1, 0], "transition": np.eye(2)}
    paths = [*np.split(TRACKS.positions, TRACKS.starts[1:-1]), np.zeros((1, 2))]
    scores = nb.score_tracks(recorded([two, one], random_walks([9, 9])), tracks_from(paths))
    expected = [
        np.logaddexp(
            over_paths(x, np.array([0.1, 1]), TWO["initial"], [TWO["transition"]] * 4),
            stats.norm.logpdf(x, scale=0.4**0.5).sum(),
        )
        - np.log(2)
        for x in STEPS
    ]
    np.testing.assert_allclose(scores, [*expected, 0], atol=1e-3)
    with pytest.raises(nb.InputError, match="0.1 s a frame, and the fit is 2-D at 0.5 s"):
        nb.score_tracks(recorded([one], TRACKS), replace(TRACKS, frame_interval=0.1))


def test_a_tracks_score_does_not_depend_on_the_tracks_beside_it():
    errors = np.repeat([0.1, 0.3, 0.1], np.diff(TRACKS.starts))[:, None] * np.ones(2)
    every = replace(TRACKS, errors=errors)
    draw = TWO | {"n": 2, "D": [[0.1], [1.0]], "localization_error": 0.2, "dimming": 2.0}
    own = slice(*TRACKS.starts[1:3])
    alone = tracks_from([TRACKS.positions[own]], errors=errors[own])
    fit = recorded([draw], every)
    assert nb.score_tracks(fit, alone).item() == pytest.approx(
        nb.score_tracks(fit, every).iloc[1], abs=1e-3
    )


def test_a_step_beyond_the_search_radius_rules_out_only_its_own_track():
    longest = np.array([np.linalg.norm(steps, axis=1).max() for steps in STEPS])
    draw = TWO | {"n": 2, "D": [[0.1], [1.0]], "search_radius": 0.99 * longest.max()}
    scores = nb.score_tracks(recorded([draw], TRACKS), TRACKS)
    np.testing.assert_array_equal(np.isfinite(scores), longest < longest.max())


def test_a_reused_graph_reads_the_new_data_and_leaves_the_earlier_model_alone():
    def built(centre):
        with pm.Model() as model:
            x = pm.Normal("x", pm.Data("centre", centre))
        return model, reused(model, "a test", lambda: ModelFactors(model, [x]))

    (first, factors), (second, again) = built(1.0), built(3.0)
    assert again is factors
    assert factors({"x": np.array(0.0)})[0] == pytest.approx(stats.norm.logpdf(3))
    assert [model["centre"].get_value() for model in (first, second)] == [1, 3]
    assert first.compile_logp()({"x": 0.0}) == pytest.approx(stats.norm.logpdf(1))


def test_turns_count_for_the_state_of_both_their_steps():
    turns = np.radians([170] * 40 + [-50] * 40)
    steps = np.column_stack([np.cos(turns.cumsum()), np.sin(turns.cumsum())])
    shares = angle_shares(steps, np.arange(79), np.eye(3)[np.repeat([0, 1], 40)])
    np.testing.assert_array_equal(shares[:2], np.eye(12)[[170 // 15, 50 // 15]])
    assert np.isnan(shares[2]).all()
