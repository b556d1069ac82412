"""The model of marker genes. docs/unmixing_models.md gives its equations."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.knowledge import OTHER
from nobias_ppl.unmixing.reference.panel import FLOOR, Panel
from nobias_ppl.unmixing.reference.regression import DEGREES, LEAST_NOISE

type Prior = Callable[..., TensorVariable]


class _MarkerLevelsRV(type(pm.StudentT.rv_op)):  # type: ignore[misc]
    step_method = "nobias_ppl.unmixing.reference.step:ReferenceStep"


class _MarkerLevels(pm.StudentT):
    """PyMC's Student-t, which also names the step that is quickest for this model."""

    rv_op = _MarkerLevelsRV()


def reference_unmixing_model(panel: Panel, priors: Mapping[str, Prior] | None = None) -> pm.Model:
    """The model with a reference, in plain PyMC.

    Args:
        panel: from ``project(expression, reference=...)``.
        priors: replace the defaults, by the variable's name. Each is called as
            ``prior(name, dims=dims)``, like ``functools.partial(pm.Gamma, alpha=3, beta=3)``.
    """
    if not isinstance(panel, Panel):
        raise InputError("Give the model what project(expression, reference=...) returns.")
    unused, known = dict(priors or {}), panel.knowledge.reference
    assert known is not None

    def prior(name: str, default: Any, *dims: str, **parameters: Any) -> TensorVariable:
        return unused.pop(name, partial(default, **parameters))(name, dims=dims or None)

    # With the numbers in pm.Data, the compiled code serves every matrix.
    def data(name: str, *dims: str) -> TensorVariable:
        return pm.Data(name, np.asarray(getattr(panel, name), float), dims=dims or None)

    def shares(name: str, values: TensorVariable) -> None:
        pm.Deterministic(name, values.astype("float32"), dims=("specimen", "factor"))

    coords = {"specimen": panel.samples, "type": panel.types, "marker": panel.markers}
    with pm.Model(coords=coords | {"factor": [*panel.types, OTHER]}) as model:
        signatures = data("signatures", "marker", "type")

        # The mean sample is a mixture of the types, times the platform's effect on each gene.
        mean_amounts = prior("mean_amounts", pm.Exponential, "type", lam=len(panel.types))
        platform_sd = prior("platform_sd", pm.LogNormal, mu=np.log(0.3), sigma=1)
        trend = prior("platform_trend", pm.Normal, mu=0, sigma=0.3)
        mixture = pt.log(signatures @ mean_amounts + FLOOR)
        mean_levels = data("mean_levels", "marker")
        pm.Deterministic("platform", mean_levels - mixture, dims="marker")
        pm.StudentT(
            "mean_sample",
            nu=DEGREES,
            mu=mixture + trend * data("brightness", "marker"),
            sigma=pt.sqrt(platform_sd**2 + data("platform_doubt", "marker") ** 2 + LEAST_NOISE**2),
            observed=mean_levels,
            dims="marker",
        )

        # Each sample has more or less of each type than the mean one.
        relative = prior("relative_amounts", pm.Exponential, "specimen", "type", lam=1)
        first = pm.Data("start_mean_amounts", panel.amounts, dims="type")
        pm.Data("start_relative_amounts", panel.relative, dims=("specimen", "type"))
        levels = pt.log(relative * first @ signatures.T + data("floors", "specimen")[:, None])
        _MarkerLevels(
            "expression",
            nu=DEGREES,
            mu=levels * pm.Data("weights", 1 / panel.gene_noise, dims="marker"),
            sigma=data("noise", "specimen")[:, None],
            observed=pm.Data(
                "levels", panel.levels / panel.gene_noise, dims=("specimen", "marker")
            ),
            dims=("specimen", "marker"),
        )

        # No matrix shows how much signal a unit of each type's RNA gives.
        yields = prior("yields", pm.LogNormal, "type", mu=0, sigma=data("yield_sd"))
        if n_effects := panel.design.shape[1]:
            model.add_coord("effect", range(n_effects))
            activation = prior("activation", pm.Normal, "effect", "type", mu=0, sigma=1)
            activation *= data("activation_sd", "effect", "type")
            yields *= pt.exp(data("design", "specimen", "effect") @ activation)
        rna = mean_amounts * relative / relative.mean(axis=0) / yields
        other = _other_share(panel, prior)[:, None]
        rna = pt.concatenate([rna / rna.sum(axis=1, keepdims=True) * (1 - other), other], axis=1)
        if known.rna_per_cell is None:
            shares("scores", rna)
        else:
            # Cells that the reference lacks are taken to be of middling size.
            logs, extra = np.log(known.rna_per_cell), (0, len(panel.types) + 1 - len(known.types))
            logs = np.pad(logs - logs.mean(), extra)
            errors = np.pad(known.rna_per_cell_error, extra, constant_values=0.5)  # type: ignore[arg-type]
            mu, sigma = pm.Data("log_size", logs), pm.Data("log_size_error", errors)
            cells = rna / prior("rna_per_cell", pm.LogNormal, "factor", mu=mu, sigma=sigma)
            shares("scores_rna", rna)
            cells /= cells.sum(axis=1, keepdims=True)
            shares("scores", cells)
    if unused:
        names = ", ".join(variable.name for variable in model.free_RVs)
        raise InputError(f"The model has no variable {min(unused)!r}. Choose from {names}.")
    return model


def _other_share(panel: Panel, prior: Callable[..., TensorVariable]) -> TensorVariable:
    """(samples,) the share that no type explains, from how far the types fall short of a sample.

    In logs, a sample's shortfall is that of the richest samples, an exponential dilution, and
    noise. The dilutions are integrated out of the likelihood, and each is then written as a
    quantile of its truncated normal posterior, which leaves the sampler no funnel.
    """
    shortfall = pm.Data("shortfalls", -panel.explained, dims="specimen")
    noise = pm.Data("size_noise", max(np.median(panel.noise), 2 * LEAST_NOISE))
    # What even the richest samples lack shows only if the two files have the same units.
    common = 0 if panel.gain_sd is None else prior("common_dilution", pm.HalfCauchy, beta=0.005)
    least = pm.Normal("least_shortfall", common, pm.Data("gain_sd", float(panel.gain_sd or 10)))
    pm.Data("start_least_shortfall", -panel.explained.max())
    # Below a twentieth of the noise, PyMC's ExGaussian jumps to a normal density.
    mean = 0.051 * noise + prior("mean_dilution", pm.HalfCauchy, beta=0.005)
    pm.ExGaussian("shortfall", mu=least, sigma=noise, nu=mean, observed=shortfall, dims="specimen")
    centre = (shortfall - least) / noise - noise / mean
    rank = pm.Normal("dilution_rank", dims="specimen")
    below = _log_normal_cdf(centre) + _log_normal_cdf(rank)
    return -pt.expm1(-common - noise * pt.maximum(centre - pt.ndtri_exp(below), 0))


def _log_normal_cdf(z: TensorVariable) -> TensorVariable:
    """Exact far below zero too, with fewer nodes than ``pm.logcdf`` to run for every draw."""
    z = pt.minimum(z, 20) / np.sqrt(2)
    return pt.minimum(pt.log(pt.erfcx(-z) / 2) - z**2, -1e-16)
