from dataclasses import replace
from functools import cache
from itertools import groupby, product
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from nobias_ppl.files.result_folder import load_result
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.simulate.switching import simulate_tracks
from nobias_ppl.tracks.states import molecules
from nobias_ppl.tracks.states.block_likelihood import block_likelihoods
from nobias_ppl.tracks.states.filmed_motion import FilmedMotion
from nobias_ppl.tracks.states.own_labels import own_probabilities
from nobias_ppl.tracks.states.segments import segment_table

RELEASED = Path(__file__).parents[2] / "fixtures/released_v1"
INTERVAL, ERROR = 0.04, 0.02
LAGS = INTERVAL * np.geomspace(1 / 16, 32, 28)


def result_with(tracks, truth, msd=None, **shared):
    """The groups that a fit would have if it found the truth."""
    point = tracks.links
    msd = 2 * truth.D[:, None] * LAGS ** truth.exponent[:, None] if msd is None else msd
    steps = {
        "point": ("step", point),
        "probability": (("step", "state"), np.eye(len(truth.D))[truth.state[point]]),
        "wrong_link": ("step", 1.0 * truth.wrong_link[point]),
    }
    states = {
        "D": ("state", truth.D * INTERVAL ** (truth.exponent - 1)),
        "exponent": ("state", truth.exponent),
        "transition_matrix": (("state", "to_state"), truth.transition_matrix),
        "occupancy": ("state", truth.occupancy),
        "localization_error": ERROR,
        "exposure": tracks.exposure,
        "msd": (("state", "lag"), msd),
        **shared,
    }
    states = xr.Dataset(states, {"motion": ("state", list(truth.motion)), "lag": LAGS})
    groups = {"steps": xr.Dataset(steps), "states": states.expand_dims(["chain", "draw"])}
    return xr.DataTree.from_dict({"tracks": tracks.to_dataset(), **groups})


def simulate(D, n_tracks=150, n_steps=60, **keywords):
    return simulate_tracks(D, n_tracks=n_tracks, n_steps=n_steps, random_seed=0, **keywords)


def assert_covers(table, tracks):
    for name, rows in table.groupby("track"):
        frames = tracks.frames[tracks.names[tracks.track_of_point] == name]
        edges = [frames[0], *rows["last_frame"]]
        assert rows["first_frame"].tolist() == edges[:-1] and edges[-1] == frames[-1]
        assert np.diff(edges).min() > 0 and np.diff(rows["state"]).all()
    assert table["track"].nunique() == (np.diff(tracks.starts) > 1).sum()
    assert (table["K"] > 0).all() and table["exponent"].between(0, 2).all()


def test_blocks_have_the_dense_gaussian_likelihood_whatever_came_before_them():
    rng = np.random.default_rng(0)
    frames = np.cumsum(np.r_[np.ones(30, int), rng.integers(1, 4, 30)])
    noise = np.r_[np.full(20, 0.3), rng.uniform(0.1, 1, 20), np.full(20, 0.3)]
    positions, exponents = rng.normal(size=60), np.array([0.4, 1, 1.8])
    first, length = np.array([0, 2, 5, 14, 0, 26, 41, 45, 1]), np.array([4, 9, 3, 9, 9, 8, 7, 7, 1])
    msd = np.arange(40.0)[:, None] ** exponents
    found = block_likelihoods(positions, frames, noise, first, length, msd)
    for row, start, n in zip(found, first, length, strict=True):
        points, difference = slice(start, start + n + 1), np.diff(np.eye(n + 1), axis=0)
        t = frames[points]
        for value, a in zip(row, exponents, strict=True):
            path = (t**a + t[:, None] ** a - np.abs(t - t[:, None]) ** a) / 2
            covariance = difference @ (path + np.diag(noise[points])) @ difference.T
            dense = stats.multivariate_normal(cov=covariance).logpdf(np.diff(positions[points]))
            assert value - n * np.log(2 * np.pi) / 2 == pytest.approx(dense)


def test_own_labels_are_those_of_enumerating_every_path():
    rng = np.random.default_rng(0)
    tracks, _ = simulate([0.2], n_tracks=2, n_steps=8, frame_interval=1)
    frames = np.r_[np.arange(9), 0, 1, 2, 4, 5, 6, 9, 10, 11]
    tracks, trusted = replace(tracks, frames=frames), np.arange(18) != 13
    errors = np.r_[np.ones((9, 2)), rng.uniform(0.5, 2, (9, 2))]
    axes, error = np.array([1.3, 0.7]), np.array([0.2, 0.3])
    size, exponent = np.array([[0.2, 0.3], [0.5, 0.9]]), np.array([[0.5, 0.7], [1.5, 1.2]])
    initial, matrix = np.array([0.3, 0.7]), np.array([[0.8, 0.2], [0.3, 0.7]])
    states = [FilmedMotion("fractional", 1, 1, None, axes, error, 0)] * 2
    own = list(map(molecules.Molecules, size, exponent))
    found = own_probabilities(tracks, trusted, errors, states, own, initial, matrix)

    @cache
    def stay(first, last, k, track):
        points = np.arange(first, last + 1)
        t, a, difference = frames[points], exponent[k, track], np.diff(np.eye(len(points)), axis=0)
        path = -size[k, track] * np.abs(t - t[:, None]) ** a / 2
        density = 1.0
        for axis in range(2):
            noise = np.diag((error[axis] * errors[points, axis]) ** 2)
            law = stats.multivariate_normal(
                cov=difference @ (axes[axis] * path + noise) @ difference.T
            )
            density *= law.pdf(np.diff(tracks.positions[points, axis]))
        return density

    for track in range(2):
        links, total = 9 * track + np.arange(8), np.zeros((8, 2))
        spans = np.diff(frames)[links]
        for path in product(range(2), repeat=8):
            weight = initial[path[0]]
            for before, after, span in zip(path, path[1:], spans[1:], strict=False):
                weight *= np.linalg.matrix_power(matrix, span)[before, after]
            for (k, counts), run in groupby(range(8), lambda i: (path[i], trusted[links[i]])):  # noqa: B023
                run = links[list(run)]
                weight *= stay(run[0], run[-1] + 1, k, track) if counts else 1
            total[np.arange(8), path] += weight
        np.testing.assert_allclose(found[links], total / total[0].sum(), atol=1e-9)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_like_molecules_get_their_states_D_through_gaps_and_wrong_links(dims):
    flaws = {"geometric_lengths": True, "missing": 0.1, "wrong_links": 0.02}
    tracks, truth = simulate([0, 0.1, 2], rates=np.zeros((3, 3)), dims=dims, **flaws)
    table = segment_table(result_with(tracks, truth))
    assert_covers(table, tracks)
    assert ((table["motion"] == "immobile") == (table["state"] == 0)).all()
    moving = table[table["state"] > 0]
    assert (moving["motion"] == "brownian").all() and (moving["exponent"] == 1).all()
    assert np.log(moving["K"] / truth.D[moving["state"]]).abs().mean() < 0.05


def test_links_that_the_fit_left_out_are_covered():
    tracks, truth = simulate([0.1, 2], n_steps=12)
    idata = result_with(tracks, truth)
    idata["steps"] = idata["steps"].to_dataset().isel(step=tracks.frames[tracks.links] % 11 > 1)
    assert_covers(segment_table(idata), tracks)


@pytest.mark.parametrize("at_once", [4000, 100])
def test_shrunk_estimates_of_uneven_molecules_are_calibrated(at_once, monkeypatch):
    """Truth regresses on a posterior mean with slope 1, and on a raw estimate with less."""
    monkeypatch.setattr(molecules, "_MOLECULES_AT_ONCE", at_once)
    tracks, truth = simulate([0.1], n_tracks=1000, n_steps=10, spread=0.5, exponent=[0.7])
    table = segment_table(result_with(tracks, truth))
    found = np.log(table["K"] * INTERVAL ** (table["exponent"] - 0.7))
    line = stats.linregress(found, np.log(truth.track_D[:, 0]))
    assert line.slope == pytest.approx(1, abs=4 * line.stderr + 2 / np.sqrt(at_once))
    assert line.rvalue > 0.7
    assert found.mean() == pytest.approx(np.log(0.1), abs=0.05)


def test_molecules_get_their_own_exponents():
    exponents = np.linspace(0.6, 1.4, 9)
    tracks, truth = simulate(
        0.2 * INTERVAL ** (1 - exponents), n_steps=200, exponent=exponents, rates=np.zeros((9, 9))
    )
    _, as_one = simulate([0.2], n_steps=200)
    table = segment_table(result_with(tracks, as_one))
    assert (table["motion"] == "fractional").all()
    assert np.abs(table["exponent"] - exponents[truth.state[tracks.starts[:-1]]]).mean() < 0.08


def test_errors_of_each_point_and_along_z_are_not_taken_for_motion():
    tracks, truth = simulate([0.02], dims=3, localization_error=0)
    rng = np.random.default_rng(1)
    level = rng.lognormal(0, 0.6, (tracks.n_tracks, 1))[tracks.track_of_point]
    errors = ERROR * level / np.median(level) * [1, 1, 3]
    tracks = replace(tracks, positions=rng.normal(tracks.positions, errors), errors=errors)
    table = segment_table(result_with(tracks, truth, localization_error_z=3 * ERROR))
    assert (table["motion"] == "brownian").all()
    assert np.log(table["K"] / 0.02).abs().mean() < 0.05


def test_a_dim_spot_is_not_taken_for_a_subdiffusive_molecule():
    tracks, truth = simulate([0.02], error_spread=0.5)
    assert (segment_table(result_with(tracks, truth))["motion"] == "fractional").all()
    table = segment_table(result_with(tracks, truth, error_spread=0.5))
    assert (table["motion"] == "brownian").all()
    assert np.log(table["K"] / 0.02).abs().mean() < 0.05


def test_a_run_gets_the_power_law_nearest_to_its_msd():
    def msd(t):
        return 0.06 * t + (2.5 * t) ** 2 / 2

    tracks, truth = simulate([0.03], n_steps=20, speed=[2.5])
    table = segment_table(result_with(tracks, truth, msd(LAGS)[None]))
    times = INTERVAL * np.arange(1, 11)
    exponent, intercept = np.polyfit(np.log(times), np.log(msd(times) / 2), 1)
    assert (table["motion"] == "directed").all()
    np.testing.assert_allclose(table["exponent"], exponent, atol=1e-3)
    np.testing.assert_allclose(table["K"], np.exp(intercept), rtol=0.1)


@pytest.mark.parametrize("model", ["camera", "paper"])
def test_released_results_have_brownian_segments(model):
    idata, summary = load_result(RELEASED / model)
    table = segment_table(idata)
    assert_covers(table, Tracks.from_dataset(idata["tracks"]))
    assert (table["exponent"] == 1).all()
    D = np.array([state["D"]["mean"] for state in summary["states"]])
    assert np.log(table["K"] / D[table["state"]]).abs().median() < 0.2
