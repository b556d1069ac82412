"""The PyMC model of residence times. docs/residence.md gives the reason for each prior."""

import math
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from nobias_ppl.errors import InputError, UnsupportedModelError
from nobias_ppl.inference.ops import as_float
from nobias_ppl.tracks.residence.likelihood import observe_spans
from nobias_ppl.tracks.residence.stays import Stays

MAX_CLASSES, MOST_CLASSES = 5, 10
COST_OF_A_CLASS = 2.0
_SCATTER = {"time": 0.15, "share": 0.2, "bleaching": 0.1}
"""The prior median of each logarithm's standard deviation between cells."""
_SCATTER_SCALE = 0.7
_MOST_DISORDER = 0.05


class _AsVariance(pm.distributions.transforms.Transform):
    """Samples a coefficient of variation by its square, in which the likelihood is near normal."""

    name = "variance"
    _SCALE = 20

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.log(pt.expm1(self._SCALE * value**2))

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.sqrt(pt.softplus(value) / self._SCALE)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return -pt.softplus(-value) - pt.log(2 * self._SCALE * self.backward(value))


def residence_model(stays: Stays, *, max_classes: int = MAX_CLASSES) -> pm.Model:
    """The model that ``nobias residence`` fits, to what ``read_stays`` returns."""
    with pm.Model() as model:
        observe_stays(stays, max_classes=max_classes)
    return model


def observe_stays(
    stays: Stays,
    *,
    max_classes: int = MAX_CLASSES,
    n_classes: TensorLike | None = None,
    residence_time: TensorLike | None = None,
    weight: TensorLike | None = None,
    bleaching: TensorLike | None = None,
    bleaching_cv: TensorLike | None = None,
    earlier_light: TensorLike | None = None,
    time_sd: TensorLike | None = None,
    share_sd: TensorLike | None = None,
    bleaching_sd: TensorLike | None = None,
) -> TensorVariable:
    """Add to the current model the stays, and the default prior of whatever is not given.

    Each argument may be a number or a tensor of the model, and is broadcast to its shape.

    Args:
        max_classes: the number of slots. A condition uses the first ``n_classes``.
        n_classes: (conditions,) from 1 to ``max_classes``.
        residence_time: (conditions, slots) in seconds, of a typical cell, from brief to long.
        weight: (conditions, slots) positive, and in proportion to the shares of the events.
        bleaching: (lights,) the mean hazard a frame, for each value of ``stays.cells["light"]``.
        bleaching_cv: the hazard's coefficient of variation between molecules. It is positive.
        earlier_light: the light before the first frame, as a share of that during the movie.
        time_sd, share_sd, bleaching_sd: the standard deviation of the log time, log weight and
            log hazard between cells, and between replicates where the sheet names them.
    """
    if not 1 <= max_classes <= MOST_CLASSES:
        raise InputError(f"--max-classes is {max_classes}: it must be from 1 to {MOST_CLASSES}.")
    given = {"n_classes": n_classes, "residence_time": residence_time, "bleaching": bleaching}
    _refuse_namesakes(given | {"bleaching_cv": bleaching_cv})
    cells, condition = stays.cells, stays.condition_of_cell
    lengths = {"slot": max_classes, "cell": len(cells), "light": cells["light"].nunique()}
    coords = {"condition": stays.conditions} | {k: np.arange(n) for k, n in lengths.items()}
    pm.modelcontext(None).add_coords(coords)
    shape = len(stays.conditions), max_classes

    if n_classes is None:
        odds = np.append(0, np.exp(-COST_OF_A_CLASS * np.arange(max_classes)))
        n_classes = pm.Categorical("n_classes", odds / odds.sum(), **_along("condition"))
    if residence_time is None:
        log_time = _default_log_times(stays)
    else:
        log_time = pt.broadcast_to(pt.log(as_float(residence_time)), shape)
        _require_order(log_time)
    if weight is None:
        log_weight = pm.Normal("log_weight", 0, 1.5, **_along("condition", "slot"))
    else:
        log_weight = pt.broadcast_to(pt.log(as_float(weight)), shape)
    if bleaching is None:
        bleaching = pm.LogNormal("bleaching", np.log(0.02), 2, **_along("light"))
    if bleaching_cv is None:
        bleaching_cv = pm.Weibull("bleaching_cv", 2, 0.6, default_transform=_AsVariance())
    if earlier_light is None:
        earlier_light = pm.math.sigmoid(pm.Normal("earlier_light_logit", -3, 2.5))
    n_classes = pt.broadcast_to(pt.as_tensor(n_classes).astype("int64"), shape[:1])
    bleaching = pt.broadcast_to(as_float(bleaching), (lengths["light"],))
    _report(n_classes, log_time, log_weight, bleaching, as_float(bleaching_cv))

    own, leaves = _data("condition_of_cell", condition, "cell"), condition >= 0
    light = _data("light_of_cell", cells["light"].to_numpy(), "cell")
    in_time = _scatter("time", time_sd, cells, leaves, ("slot",))
    in_share = _scatter("share", share_sd, cells, leaves, ("slot",))
    in_bleaching = _scatter("bleaching", bleaching_sd, cells, np.ones(len(cells), bool), ())
    return observe_spans(
        stays,
        n_classes=n_classes[own] * (own >= 0),
        log_time=log_time[own] + in_time,
        log_weight=log_weight[own] + in_share,
        log_bleaching=pt.log(bleaching)[light] + in_bleaching,
        bleaching_cv=bleaching_cv,
        earlier_light=earlier_light,
    )


def _along(*dims: str) -> dict[str, Any]:
    """A shape that the graph knows, without which a single condition or light cannot broadcast."""
    coords = pm.modelcontext(None).coords
    return {"dims": dims, "shape": tuple(len(coords[dim]) for dim in dims)}


def _data(name: str, values: np.ndarray, *dims: str) -> Any:
    return pm.Data(name, values, **_along(*dims))


def _default_log_times(stays: Stays) -> Any:
    """The first time is a factor above that of the shortest track, and each next above the last.

    The priors fall steeply on the left and slowly on the right. They all but exclude a class that
    is too brief to show, or too near another to be told from it.
    """
    shortest = stays.cells["frame_interval"] * (stays.cells["min_points"] - 1)
    shortest = shortest.groupby(stays.cells["condition"]).min()[stays.conditions]
    shortest = _data("shortest_track", shortest.to_numpy(), "condition")
    along = _along("condition", "slot")
    is_first = np.arange(along["shape"][1]) == 0
    edge, blur = np.where(is_first, 0.0, 1.2), np.where(is_first, 0.6, 0.4)
    factor = pm.ExGaussian("log_time_factor", edge, blur, nu=2.5, **along)
    return pt.log(shortest)[:, None] + pt.cumsum(factor, axis=1)


def _refuse_namesakes(given: dict[str, Any]) -> None:
    """Summaries read these names, so a variable that has one must be that very quantity."""
    known = pm.modelcontext(None).named_vars
    for name in (*given, "share_of_events", "share_of_bound", "mean_residence_time"):
        if name in known and known[name] is not given.get(name):
            remedy = f"Pass it as {name}=, or rename it" if name in given else "Rename it"
            raise UnsupportedModelError(f"observe_stays reports '{name}' itself. {remedy}.")


def _require_order(log_time: Any) -> None:
    """Each count would otherwise have a mode for every order, and the chains would weigh one."""
    draws = pm.draw(log_time, 200, random_seed=0, mode="FAST_COMPILE")
    if (np.diff(draws) <= 0).any(axis=-1).mean() > _MOST_DISORDER:
        raise UnsupportedModelError(
            "The prior of residence_time does not order the classes from brief to long. Build it "
            "as the first time and a ratio above 1 to each next, as with pt.cumprod."
        )


def _report(n_classes: Any, log_time: Any, log_weight: Any, bleaching: Any, cv: Any) -> None:
    """The quantities that summaries read, whatever the priors. Idle slots have no share."""
    model = pm.modelcontext(None)
    events = pt.exp(log_weight) * (np.arange(len(model.coords["slot"])) < n_classes[:, None])
    events /= events.sum(axis=1, keepdims=True)
    bound = events * pt.exp(log_time)
    dims = ("condition", "slot")
    for name, value, along in (
        ("n_classes", n_classes, dims[:1]),
        ("residence_time", pt.exp(log_time), dims),
        ("share_of_events", events, dims),
        ("share_of_bound", bound / bound.sum(axis=1, keepdims=True), dims),
        ("mean_residence_time", bound.sum(axis=1), dims[:1]),
        ("bleaching", bleaching, ("light",)),
        ("bleaching_cv", cv, ()),
    ):
        if name not in model.named_vars:
            pm.Deterministic(name, value, dims=along)


def _scatter(
    name: str, sd: TensorLike | None, cells: pd.DataFrame, used: np.ndarray, dims: tuple[str, ...]
) -> Any:
    """(cells, ...) how far each cell lies from the typical one, with its replicate's part."""
    levels = _levels(cells[used])
    members = [pd.get_dummies(x).reindex(cells.index, fill_value=False) for x in levels.values()]
    sizes = [len(table.columns) for table in members]
    unit, level = f"{name}_unit", f"{name}_level"
    pm.modelcontext(None).add_coords({unit: np.arange(sum(sizes)), level: list(levels)})
    if sd is None:
        # As in a batch, replicates are expected to differ by half as much as cells.
        median = _SCATTER[name] * np.where(np.arange(len(levels)), 0.5, 1)
        sd = pm.LogNormal(f"{name}_sd", np.log(median), _SCATTER_SCALE, **_along(level))
    sd = pt.broadcast_to(as_float(sd), (len(levels),))
    if f"{name}_sd" not in pm.modelcontext(None).named_vars:
        pm.Deterministic(f"{name}_sd", sd, dims=level)
    design = _data(f"{name}_design", np.hstack(members).astype(float), "cell", unit)
    of_unit = _data(f"{name}_level_of_unit", np.repeat(np.arange(len(sizes)), sizes), unit)
    return (design * sd[of_unit]) @ pm.Normal(f"{name}_score", **_along(unit, *dims))


def scaled_scores(model: pm.Model) -> dict[Any, tuple[Any, np.ndarray]]:
    """For each variable of standard scores, its standard deviations and each entry's among them."""
    found = {}
    for name in _SCATTER:
        if (score := model.named_vars.get(f"{name}_score")) in model.free_RVs:
            level = model[f"{name}_level_of_unit"].get_value().astype(int)
            found[score] = model[f"{name}_sd"], level.repeat(math.prod(score.type.shape[1:]))
    return found


def _levels(cells: pd.DataFrame) -> dict[str, pd.Series]:
    """Each cell's group, at each level of the design that the cells can show."""
    levels = {"cell": cells.index.to_series()}
    if cells.groupby("condition")["replicate"].nunique().max() > 1:
        if cells["replicate"].duplicated().any():
            levels["replicate"] = cells["replicate"]
        within = cells.groupby(["condition", "replicate"]).ngroup()
        if cells["replicate"].nunique() < within.nunique() < len(cells):
            levels["interaction"] = within
    return levels
