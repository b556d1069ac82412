"""Independent draws from ``joint_model``, without Markov chains.

Given its standard deviations the model is linear and normal, so all else integrates out. Their
own posterior, in at most three dimensions for each parameter, is laid on a grid. That gives many
draws quickly, which the far tails behind a verdict need.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.special import softmax

from nobias_ppl.tracks.conditions.joint_design import (
    BASELINE_SD,
    EFFECT_SD,
    LOG_SD_SCALE,
    Design,
    baseline_centre,
    median_sd,
)

_GRID_POINTS = {1: 200, 2: 40, 3: 20}
_PRIOR_REACH = 6.0
_MOST_ENTRIES = 250_000
_NEGLIGIBLE = 12.0  # nats below the peak


class Conditional(NamedTuple):
    """For each row of standard deviations: the law of (baseline less its centre, effects).

    Attributes:
        log_evidence: (rows,) up to a constant.
        mean: (rows, conditions).
        root: (rows, conditions, conditions) the lower Cholesky factor of the precision.
    """

    log_evidence: np.ndarray
    mean: np.ndarray
    root: np.ndarray


def sample_joint(
    cells: xr.Dataset, draws: int = 20_000, random_seed: int | np.random.Generator | None = None
) -> xr.Dataset:
    """The posterior of ``joint_model(cells)``, as one chain, under the model's names."""
    rng = np.random.default_rng(random_seed)
    design = Design.of(cells)
    centre = baseline_centre(cells)
    medians = np.column_stack([median_sd(cells, name) for name in design.sds])
    found = [
        _draw(estimate, error, design, np.log(median), draws, rng)
        for estimate, error, median in zip(
            (cells["estimate"].data - centre).T, cells["error"].data.T, medians, strict=True
        )
    ]
    terms, sds = (np.stack(part, axis=-1)[None] for part in zip(*found, strict=True))
    dims = ("chain", "draw", "parameter")
    variables = {
        "baseline": (dims, centre + terms[:, :, 0]),
        "effect": (("chain", "draw", "treatment", "parameter"), terms[:, :, 1:]),
        **{name: (dims, sds[:, :, index]) for index, name in enumerate(design.sds)},
    }
    coords = {"chain": [0], "draw": np.arange(draws), "parameter": cells["parameter"].data}
    return xr.Dataset(variables, coords | {"treatment": np.array(design.conditions[1:], dtype=str)})


def _draw(
    estimate: np.ndarray,
    error: np.ndarray,
    design: Design,
    log_median: np.ndarray,
    draws: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """(draws, conditions) terms and (draws, sds) standard deviations of one parameter."""
    low, high = (log_median + sign * _PRIOR_REACH * LOG_SD_SCALE for sign in (-1, 1))
    for _ in range(2):  # The second grid covers only where the first found any mass.
        axes, spacing = np.linspace(low, high, _GRID_POINTS[len(low)], retstep=True)
        grid = np.stack(np.meshgrid(*axes.T), axis=-1).reshape(-1, len(low))
        density = _in_parts(estimate, error, design, np.exp(grid)).log_evidence
        density -= 0.5 * (((grid - log_median) / LOG_SD_SCALE) ** 2).sum(axis=1)
        held = grid[density > density.max() - _NEGLIGIBLE]
        low, high = held.min(axis=0) - spacing, held.max(axis=0) + spacing
    chosen = rng.choice(grid, draws, p=softmax(density))
    sds = np.exp(chosen + spacing * rng.uniform(-0.5, 0.5, chosen.shape))
    law = _in_parts(estimate, error, design, sds)
    noise = np.linalg.solve(law.root.mT, rng.standard_normal((*law.mean.shape, 1)))
    return law.mean + noise[..., 0], sds


def _in_parts(
    estimate: np.ndarray, error: np.ndarray, design: Design, sds: np.ndarray
) -> Conditional:
    """``conditional``, in memory that does not grow with the number of cells."""
    parts = np.array_split(sds, 1 + len(sds) * len(estimate) // _MOST_ENTRIES)
    laws = (conditional(estimate, error, design, part) for part in parts)
    return Conditional(*map(np.concatenate, zip(*laws, strict=True)))


def conditional(
    estimate: np.ndarray, error: np.ndarray, design: Design, sds: np.ndarray
) -> Conditional:
    """Integrate out the cells, the interactions and the replicates, in turn.

    Args:
        estimate, error: (cells,), with the baseline's prior mean taken from ``estimate``.
        sds: (rows, len(design.sds)).
    """
    cell, replicate, interaction = np.pad(sds**2, ((0, 0), (0, 3 - sds.shape[1]))).T[..., None]
    count, n_cells = len(design.conditions), len(estimate)
    group = design.condition * design.n_replicates + design.replicate
    member = sparse.csr_array(
        (np.ones(n_cells), (np.arange(n_cells), group)), (n_cells, count * design.n_replicates)
    )
    own = 1 / (error**2 + cell)
    evidence = (np.log(own) - own * estimate**2).sum(axis=1)
    weight, total = own @ member, (own * estimate) @ member

    kept = 1 / (1 + interaction * weight)
    evidence += (np.log(kept) + interaction * kept * total**2).sum(axis=1)
    weight, total = ((kept * x).reshape(len(sds), count, -1) for x in (weight, total))

    kept, shared = 1 / (1 + replicate * weight.sum(axis=1)), total.sum(axis=1)
    evidence += (np.log(kept) + replicate * kept * shared**2).sum(axis=1)
    lost = weight * (replicate * kept)[:, None]
    precision = np.eye(count) * weight.sum(axis=2, keepdims=True) - lost @ weight.mT
    pull = (total - lost * shared[:, None]).sum(axis=2)

    to_level = np.eye(count)
    to_level[:, 0] = 1
    prior = np.diag(np.append(BASELINE_SD, np.full(count - 1, EFFECT_SD)) ** -2.0)
    precision, pull = to_level.T @ precision @ to_level + prior, pull @ to_level
    mean, root = np.linalg.solve(precision, pull[..., None])[..., 0], np.linalg.cholesky(precision)
    log_root = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    return Conditional((evidence + (pull * mean).sum(axis=1)) / 2 - log_root, mean, root)
