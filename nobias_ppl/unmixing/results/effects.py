"""How each factor's share changes with a covariate."""

import numpy as np
import xarray as xr

from nobias_ppl.unmixing.covariates import Covariate


def draw_effects(idata: xr.DataTree, covariate: Covariate, rng: np.random.Generator) -> xr.Dataset:
    """One draw of each effect for each draw of the scores, so it holds the uncertainty of both.

    Given the scores, each level's mean has the Student-t posterior of a normal sample with its own
    variance. For a number, the slope has that of a linear regression.
    """
    scores, values = idata["factors"]["scores"].to_numpy().astype(float), covariate.values
    shape = (*scores.shape[:2], scores.shape[3])

    def about(estimate: np.ndarray, squares: np.ndarray, freedom: int, size: float) -> np.ndarray:
        return estimate + np.sqrt(squares / freedom / size) * rng.standard_t(freedom, shape)

    if covariate.levels:
        groups = [scores[:, :, values == level] for level in range(len(covariate.levels))]
        squares = [group.var(axis=2) * group.shape[2] for group in groups]
        # A level with one or two samples says too little of its spread, and takes the others'.
        pooled, freedom = np.sum(squares, axis=0), len(values) - len(groups)
        means = [
            about(group.mean(axis=2), own, size - 1, size)
            if size > 2
            else about(group.mean(axis=2), pooled, freedom, size)
            for group, own, size in zip(groups, squares, np.bincount(values).tolist(), strict=True)
        ]
        effects = np.stack(means[1:], axis=-1) - means[0][..., None]
        reference, *levels = covariate.levels
    else:
        centred = values - values.mean()
        slope = centred @ scores / (centred @ centred)
        left = scores.var(axis=2) * len(values) - slope**2 * (centred @ centred)
        effects = about(slope, np.maximum(left, 0), len(values) - 2, centred @ centred)[..., None]
        reference, levels = "", [f"per unit of {covariate.name}"]
    coords = {name: idata["factors"]["scores"][name] for name in ("chain", "draw", "factor")}
    return xr.Dataset(
        {"share_change": (("chain", "draw", "factor", "level"), effects)}
        | {"covariate": ("specimen", values)},
        coords | {"level": levels},
        {"covariate": covariate.name, "reference": reference},
    )
