import json

import numpy as np
import pytest
import xarray as xr

from nobias_ppl import FORMAT_VERSION
from nobias_ppl.tracks.simulate.switching import simulate_tracks
from nobias_ppl.tracks.states.draws import Components, report_states


def known_fit(D, *, model="camera", chains=2, draws=40, **simulation):
    """Simulated tracks under a posterior that sits on their truth, so nothing is sampled."""
    error = simulation.setdefault("localization_error", 0.02)
    tracks, truth = simulate_tracks(D, random_seed=1, **simulation)
    rng, count, interval = np.random.default_rng(2), len(truth.D), tracks.frame_interval

    def around(value):
        value = np.asarray(value, dtype=float)
        return value * rng.normal(1, 0.005, (chains, draws, *value.shape))

    D, frames = around(truth.D_axes), around([truth.occupancy * len(tracks.steps)])
    transition = around(truth.transition_matrix)
    transition /= transition.sum(axis=-1, keepdims=True)
    shared = {"localization_error": around(error), "exposure": around(tracks.exposure)}
    shared["outlier_share"] = around(0)
    components = Components(D, D, frames, transition, {}, shared if model == "camera" else {})
    by_axis = bool(np.ptp(truth.D_axes, axis=1).any())
    states, stats = report_states(components, interval, by_axis)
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
