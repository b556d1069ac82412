import json

import numpy as np
import pytest
import xarray as xr

from nobias_ppl import FORMAT_VERSION, __version__
from nobias_ppl.tracks.simulate.switching import simulate_tracks
from nobias_ppl.tracks.states.alignment import dwell_times, single_switch_rates


def known_fit(D, *, model="camera", chains=2, draws=40, **simulation):
    """Simulated tracks under a posterior of format 1 that sits on their truth."""
    error = simulation.setdefault("localization_error", 0.02)
    tracks, truth = simulate_tracks(D, random_seed=1, **simulation)
    rng, count, interval = np.random.default_rng(2), len(truth.D), tracks.frame_interval

    def around(value):
        value = np.asarray(value, dtype=float)
        return value * rng.normal(1, 0.005, (chains, draws, *value.shape))

    D, frames = around(truth.D_axes), around([truth.occupancy * len(tracks.steps)])
    transition = around(truth.transition_matrix)
    transition /= transition.sum(axis=-1, keepdims=True)
    rates = single_switch_rates(transition.reshape(-1, count, count), interval)
    by_axis = bool(np.ptp(truth.D_axes, axis=1).any())
    values = {"D": D.mean(axis=-1), "occupancy": frames[:, :, 0] / frames.sum(axis=-1)}
    values |= {f"D_{'xyz'[axis]}": D[..., axis] for axis in range(by_axis * tracks.dims)}
    values |= {"transition_matrix": transition, "rate": rates.reshape(transition.shape)}
    values["dwell_time"] = dwell_times(rates).reshape(chains, draws, count)
    values |= dict.fromkeys(("source", "membership", "uncounted_share"), around(0))
    if model == "camera":
        values |= {"localization_error": around(error), "exposure": around(tracks.exposure)}
        values["outlier_share"] = around(0)
    dims = ("chain", "draw", "state", "to_state")
    states = xr.Dataset({name: (dims[: x.ndim], x) for name, x in values.items()})
    stats = xr.Dataset({"n_states": (dims[:2], np.full((chains, draws), count))})
    steps = {
        "probability": (("step", "state"), np.eye(count)[truth.state[tracks.steps]]),
        "point": ("step", tracks.steps),
    }
    records = {
        "frames": (("chain", "draw", "likelihood", "component"), frames),
        "wrong_scale": (("chain", "draw"), around(1)),
    }
    idata = xr.DataTree.from_dict(
        {
            "states": states.assign_attrs(max_states=10, frame_interval=interval),
            "sample_stats": stats,
            "components": xr.Dataset(records),
            "tracks": tracks.to_dataset(),
            "steps": xr.Dataset(steps, attrs={"notes": ""}),
        }
    )
    settings = {"model": model, "anisotropic": by_axis, "max_states": 10, "chains": chains}
    idata.attrs = {
        "kind": "tracks",
        "settings": json.dumps(
            settings | {"exposure": tracks.exposure, "localization_error": None}
        ),
        "seed": 77,
        "input_checksum": tracks.checksum,
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "converged": 1,
        "max_rhat": 1.002,
        "min_ess_bulk": 800.0,
        "slowest_quantity": "D",
        "sweeps": 1000,
        "sampling_seconds": 1.0,
    }
    return idata


@pytest.fixture(name="known_fit", scope="session")
def known_fit_fixture():
    return known_fit
