"""The joint model of cells, replicates and conditions, in PyMC."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorLike, TensorVariable

from nobias_ppl.tracks.conditions.joint_design import (
    BASELINE_SD,
    EFFECT_SD,
    LOG_SD_SCALE,
    Design,
    baseline_centre,
    median_sd,
)


def joint_model(cells: xr.Dataset | xr.DataTree) -> pm.Model:
    """The model whose effects ``batch`` reports. docs/conditions.md gives its priors.

    Args:
        cells: what ``estimate_cells`` returns, or the group ``cell_estimates`` of a batch.
    """
    cells = _dataset(cells)
    design = Design.of(cells)
    coords = {"parameter": cells["parameter"].data, "treatment": design.conditions[1:]}
    with pm.Model(coords=coords) as model:
        baseline = pm.Normal("baseline", baseline_centre(cells), BASELINE_SD, dims="parameter")
        effect = pm.Normal("effect", 0, EFFECT_SD, dims=("treatment", "parameter"))
        treated = np.eye(len(design.conditions))[design.condition, 1:]
        observe_cells(cells, baseline + treated @ effect)
    return model


def observe_cells(
    cells: xr.Dataset | xr.DataTree,
    mean: TensorLike,
    *,
    cell_sd: TensorLike | None = None,
    replicate_sd: TensorLike | None = None,
    interaction_sd: TensorLike | None = None,
) -> TensorVariable:
    """Add to the current model how cells and replicates vary about ``mean``, and the likelihood.

    Each cell's own parameters are integrated out.

    Args:
        cells: as for ``joint_model``.
        mean: (cells, parameters) what a typical cell would show, on the log or log-odds scale.
        cell_sd, replicate_sd, interaction_sd: (parameters,) standard deviations between cells,
            between replicates, and of a condition's effect within a replicate. Each has a default
            prior. The last two are used only where the cells' replicates can show them.
    """
    cells, model = _dataset(cells), pm.modelcontext(None)
    design = Design.of(cells)
    model.add_coords({name: cells[name].data for name in ("cell", "parameter")})
    given = {"cell_sd": cell_sd, "replicate_sd": replicate_sd, "interaction_sd": interaction_sd}
    sds = {
        name: pm.LogNormal(name, np.log(median_sd(cells, name)), LOG_SD_SCALE, dims="parameter")
        if given[name] is None
        else pt.as_tensor(given[name])
        for name in design.sds
    }
    groups = {
        "replicate": design.replicate,
        "interaction": design.condition * design.n_replicates + design.replicate,
    }
    for name, group in groups.items():
        if f"{name}_sd" in sds:
            labels, index = np.unique(group, return_inverse=True)
            score = pm.Normal(f"{name}_score", shape=(len(labels), cells.sizes["parameter"]))
            mean = mean + sds[f"{name}_sd"] * score[index]
    scatter = pt.sqrt(cells["error"].to_numpy() ** 2 + sds["cell_sd"] ** 2)
    observed = cells["estimate"].to_numpy()
    return pm.Normal("estimate", mean, scatter, observed=observed, dims=("cell", "parameter"))


def _dataset(cells: xr.Dataset | xr.DataTree) -> xr.Dataset:
    return cells.to_dataset() if isinstance(cells, xr.DataTree) else cells
