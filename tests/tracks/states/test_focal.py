import numpy as np
import pytest
import xarray as xr
from scipy import integrate, stats

from nobias_ppl.tracks.simulate.switching import simulate_tracks
from nobias_ppl.tracks.states.focal import chance_of_staying, corrected_occupancy


@pytest.mark.parametrize("D", [1e-4, 0.1, 10, 1e4])
def test_the_chance_of_staying_against_quadrature(D):
    spread = np.sqrt(2 * D * 0.01)

    def stays(z):
        return np.diff(stats.norm.cdf([0, 0.7], z, spread))[0] / 0.7

    expected = integrate.quad(stays, 0, 0.7, points=[0.01, 0.69])[0]
    assert chance_of_staying(np.array(D), 0.7, 0.01) == pytest.approx(expected, rel=1e-6)


def test_a_still_molecule_stays():
    assert chance_of_staying(np.array(0.0), 0.7, 0.01) == pytest.approx(1)


@pytest.mark.parametrize("exposure", [0.001, 0.01])
@pytest.mark.parametrize("rate", [0.0, 3.0])
def test_true_labels_from_a_slab_give_the_population(rate, exposure):
    """Molecules switch, bleach, leave, come back as new tracks, and leave single points."""
    population = np.array([0.3, 0.2, 0.5])
    tracks, truth = simulate_tracks(
        [0.02, 1.0, 12.0],
        rates=np.tile(rate * population, (3, 1)),
        population=population,
        n_tracks=60_000,
        geometric_lengths=True,
        frame_interval=0.01,
        exposure=exposure,
        focal_depth=0.7,
        random_seed=1,
    )
    steps = {
        "point": ("step", tracks.steps),
        "probability": (("step", "state"), np.eye(3)[truth.state[tracks.steps]]),
    }
    idata = xr.DataTree.from_dict({"tracks": tracks.to_dataset(), "steps": xr.Dataset(steps)})
    idata.attrs["seed"] = 1
    draws = xr.Dataset({"D": ("state", truth.D), "occupancy": ("state", truth.occupancy)})
    shares = corrected_occupancy(idata, draws.expand_dims(sample=1000), 0.7)
    assert truth.occupancy[0] > population[0] + 0.06
    assert np.all(shares.std(axis=0) < 0.01)
    assert np.all(np.abs(shares.mean(axis=0) - population) < 4 * shares.std(axis=0))
