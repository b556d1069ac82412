"""From the padded draws of an unmixing model to factors in the user's genes and units."""

import json

import numpy as np
import xarray as xr

from nobias_ppl.inference.diagnostics import diagnose
from nobias_ppl.unmixing.reference.panel import Panel
from nobias_ppl.unmixing.reference.result import reference_result
from nobias_ppl.unmixing.results.alignment import factors_at_mode, monitored, recorded, some_samples
from nobias_ppl.unmixing.subspace.record import GeneMap, Subspace

# The default models' own means to what is reported. Every other variable is kept.
_WORKINGS = ("n_factors", "noise_variance", "log_gamma", "yield_errors")
_BY_DRAW = ("chain", "draw")


def factor_result(sampled: xr.DataTree, subspace: Subspace | Panel) -> xr.DataTree:
    """Turn the draws of ``nb.sample`` or ``pm.sample`` into what ``nb.unmix`` returns.

    The model's variables must be named ``vertices`` and ``scores``. Samples lie along
    ``specimen``, because ArviZ keeps ``sample`` for draws. The groups are:

    - ``posterior``: the few quantities worth plotting and your own variables, at the most probable
      number of factors. Those that lie along the factors follow them from draw to draw.
    - ``factors``: the same draws of ``scores`` and ``vertices``, and the mean ``signatures``.
      A draw of the signatures is ``gene_mean + loadings @ vertices``.
    - ``log_likelihood``: of each sample with its scores integrated out, less a baseline.
    - ``sample_stats``: every draw, with ``n_factors`` and ``reconstruction_error``.

    Named types come first. The other factors follow by abundance, unless the model has priors or
    Deterministics of its own that tell them apart: then they keep its order.
    """
    if "converged" not in sampled.attrs:
        sampled = _judged(sampled, subspace)
    if isinstance(subspace, Panel):
        return reference_result(sampled, subspace)
    genes = subspace.gene_map
    if genes is None:
        raise ValueError("The subspace has no genes behind it. Make it with project().")
    draws, stats = sampled["posterior"].to_dataset(), sampled["sample_stats"].to_dataset()
    kept, vertices, scores, others = factors_at_mode(sampled, subspace, "vertices", "scores")
    count, types = scores.shape[-1], list(subspace.types)
    others = {name: v for name, v in others.items() if name not in _WORKINGS}
    by_factor = any(variable.ndim > 2 for variable in others.values())
    if stats["exchangeable"].all() or ("yields" in stats and not by_factor):
        order = np.argsort(-scores.mean(axis=(0, 1, 2))[len(types) :], kind="stable")
        order = np.concatenate([np.arange(len(types)), len(types) + order])
        vertices, scores = vertices[:, :, order], scores[..., order]
    errors = _errors(genes, sampled)
    pointwise = stats.get("log_likelihood")
    if pointwise is None:
        (pointwise,) = sampled["log_likelihood"].data_vars.values()
    stats = stats.drop_dims(set(stats.dims) - set(_BY_DRAW))
    stats["reconstruction_error"] = _BY_DRAW, errors

    scalars = {"noise_sd": stats["mean_noise_variance"] ** 0.5 * genes.unit}
    scalars["reconstruction_error"] = stats["reconstruction_error"]
    quantities = {name: (_BY_DRAW, array.to_numpy()[kept]) for name, array in scalars.items()}
    quantities["mean_score"] = (*_BY_DRAW, "factor"), scores.mean(axis=2, dtype=float)  # type: ignore[assignment]
    labels = [*types, *(f"factor_{r}" for r in range(len(types), count))] if types else range(count)
    coords = {"chain": kept[0].ravel(), "draw": np.arange(scores.shape[1]), "factor": labels}
    # ArviZ has no diagnostics for a constant, such as the score of a single factor.
    varying = {
        name: item
        for name, item in quantities.items()
        if np.ptp(item[1], axis=(0, 1)).all() or kept[1].size == 1
    }
    varying |= {name: v for name, v in others.items() if np.ptp(v.data * 1.0) or kept[1].size == 1}  # type: ignore[misc]
    own = {d: draws[d] for v in others.values() for d in v.dims if d not in coords}
    factors = _factors(subspace, genes, vertices, scores).assign_coords(coords)
    log_likelihood = xr.Dataset(
        {"expression": ((*_BY_DRAW, "specimen"), pointwise.to_numpy()[kept])},
        {name: factors[name] for name in (*_BY_DRAW, "specimen")},
    )
    groups = {
        "posterior": xr.Dataset(varying, coords | own, draws.attrs),
        "factors": factors,
        "log_likelihood": log_likelihood,
        "sample_stats": stats,
    }
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=sampled.attrs), **groups})


def _judged(sampled: xr.DataTree, subspace: Subspace | Panel) -> xr.DataTree:
    """The result of ``pm.sample``, with the verdict that ``nb.sample`` would have recorded."""
    sampled, posterior = sampled.copy(), sampled["posterior"]
    if isinstance(subspace, Panel):
        quantities = {"scores": some_samples(posterior["scores"].to_numpy())}
    else:
        quantities = monitored(sampled, subspace, "vertices")
    scalars = {str(name): v.to_numpy() for name, v in posterior.data_vars.items() if v.ndim == 2}
    diagnosis = diagnose(scalars | quantities)
    sampled.attrs = sampled.attrs | {
        "kind": "unmix",
        "converged": int(diagnosis.converged),
        "unsettled": json.dumps(diagnosis.unsettled),
        "max_rhat": diagnosis.max_rhat,
        "min_ess_bulk": diagnosis.min_ess_bulk,
        "slowest_quantity": diagnosis.worst,
        "sweeps": posterior.sizes["chain"] * posterior.sizes["draw"],
        "sampling_seconds": posterior.attrs.get("sampling_time", 0.0),
        "settings": "{}",
    }
    return sampled


def _factors(
    subspace: Subspace, genes: GeneMap, vertices: np.ndarray, scores: np.ndarray
) -> xr.Dataset:
    n_axes = vertices.shape[-1]
    loadings, mean_vertices = genes.loadings[:, :n_axes], vertices.mean(axis=(0, 1))
    leverage = (1 + (mean_vertices**2).sum(axis=1)) / len(subspace.samples)
    signatures = np.maximum(genes.mean[:, None] + loadings @ mean_vertices.T, 0)
    purity = (scores.max(axis=-1) == 1).mean(axis=(0, 1)) * (n_axes > 0)
    return xr.Dataset(
        {
            "scores": ((*_BY_DRAW, "specimen", "factor"), scores.astype(np.float32)),
            "vertices": ((*_BY_DRAW, "factor", "axis"), vertices),
            "signatures": (("gene", "factor"), signatures),
            "signature_error": (("gene", "factor"), np.outer(genes.errors, np.sqrt(leverage))),
            "gene_mean": ("gene", genes.mean),
            "loadings": (("gene", "axis"), loadings),
            "coordinates": (("specimen", "axis"), subspace.coordinates[:, :n_axes]),
            "sample_scale": ("specimen", genes.sample_scale),
            "sample_noise": ("specimen", subspace.sample_noise),
            "pure": ("specimen", purity),
        },
        {"specimen": subspace.samples, "gene": genes.genes},
        {
            "min_factors": subspace.min_factors,
            "max_factors": subspace.max_factors,
            "n_named": len(subspace.types),
            "noise_inflation": subspace.candidates[n_axes + 1].inflation,
            "yield_sd": subspace.candidates[n_axes + 1].yield_sd,
            "chosen": int(subspace.chosen),
            "next_pattern": (*subspace.strengths[n_axes:], 1.0)[0],
            "notes": json.dumps(subspace.notes),
            "warnings": json.dumps(subspace.warnings),
        },
    )


def _errors(genes: GeneMap, sampled: xr.DataTree) -> np.ndarray:
    """(chain, draw) equation 10 of the supplement, in the input's units."""
    scores = np.asarray(recorded(sampled, "scores"))
    vertices = sampled["posterior"]["vertices"].to_numpy()
    stats = sampled["sample_stats"]
    yields = stats["yields"].to_numpy() if "yields" in stats else np.ones(vertices.shape[:3])
    gram, weights = genes.loadings.T @ genes.loadings, genes.sample_scale**2
    errors = np.empty(scores.shape[:2])
    for draw in np.ndindex(errors.shape):
        signal = scores[draw] * yields[draw]
        fitted = signal @ vertices[draw] / signal.sum(axis=1, keepdims=True)
        errors[draw] = weights @ (
            genes.squares + (fitted * (fitted @ gram - 2 * genes.products)).sum(1)
        )
    return np.maximum(errors, 0) / (len(genes.mean) * len(weights))
