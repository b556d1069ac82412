"""The observed survival curves, beside those of tracks that are simulated from the fit."""

import numpy as np
import pymc as pm
import xarray as xr

from nobias_ppl.inference.pymc_internals import compile_graph
from nobias_ppl.tracks.residence.stays import Stays

REPLICATES = 200
MISFIT_BELOW = 0.01
_LAGS_PER_DOUBLING = 4
_BINS_PER_DOUBLING = 2


def survival_checks(model: pm.Model, posterior: xr.Dataset, seed: int) -> xr.Dataset:
    """Kaplan-Meier curves for each condition and interval, and a test of their shape.

    The test compares the share of the tracks that end in each bin of lengths. ``p_value`` is the
    share of the replicates that lie further from their mean than the data do.
    """
    likelihood, rng = model["spans"], np.random.default_rng(seed)
    op = likelihood.owner.op
    stays: Stays = op.stays
    arguments = compile_graph(
        model.free_RVs,
        list(op.dist_params(likelihood.owner)),
        mode="FAST_COMPILE",
        on_unused_input="ignore",
    )
    flat = [
        posterior[v.name].data.reshape(-1, *posterior[v.name].shape[2:]) for v in model.free_RVs
    ]
    groups = stays.cells.groupby(["condition", stays.intervals], sort=False)
    curve = groups.ngroup().to_numpy()[stays.tracks["cell"]]
    doublings = np.log2(stays.cells["n_frames"].max())
    lags = np.unique(np.round(2 ** np.arange(0, doublings, 1 / _LAGS_PER_DOUBLING)).astype(int))

    estimator = _KaplanMeier(stays, curve, lags)
    curves = [estimator(stays.tracks["span"].to_numpy())]
    for draw in np.linspace(0, len(flat[0]) - 1, REPLICATES).astype(int):
        curves.append(estimator(op.simulate(*arguments(*(x[draw] for x in flat)), rng)))
    survival = np.array(curves)

    ended = -np.diff(survival[..., :: _LAGS_PER_DOUBLING // _BINS_PER_DOUBLING], append=0)
    # On this scale a count's noise is about the same in every bin.
    root = np.sqrt(np.maximum(ended, 0))
    distance = ((root - root.mean(axis=0)) ** 2).sum(axis=2)
    lower, fitted, upper = np.quantile(survival[1:], [0.025, 0.5, 0.975], axis=0)
    found = {"observed": survival[0], "fitted": fitted, "lower": lower, "upper": upper}
    names, intervals = zip(*groups.groups, strict=True)
    return xr.Dataset(
        {name: (("curve", "lag"), values) for name, values in found.items()}
        | {"p_value": ("curve", (distance >= distance[0]).mean(axis=0))},
        {
            "lag": lags,
            "condition": ("curve", list(names)),
            "frame_interval": ("curve", list(intervals)),
        },
    )


class _KaplanMeier:
    """From spans to (curves, lags) the share of the bound tracks that span at least each lag."""

    def __init__(self, stays: Stays, curve: np.ndarray, lags: np.ndarray) -> None:
        self._shape = curve.max() + 1, stays.cells["n_frames"].max() + 1
        self._row, self._lags = curve * self._shape[1], lags
        self._room, self._bound = stays.room, stays.tracks["bound"].to_numpy()

    def __call__(self, spans: np.ndarray) -> np.ndarray:
        last, ends = (
            np.bincount(self._row + spans, weight, np.prod(self._shape)).reshape(self._shape)
            for weight in (self._bound, self._bound * (spans < self._room))
        )
        at_risk = np.cumsum(last[:, ::-1], axis=1)[:, ::-1]
        survival = np.cumprod(1 - ends / np.maximum(at_risk, 1e-300), axis=1)
        return (survival * (np.roll(at_risk, -1, axis=1) > 0))[:, self._lags - 1]
