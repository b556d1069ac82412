"""From the padded draws of an unmixing model to factors in the user's genes and units."""

import json

import numpy as np
import xarray as xr

from nobias_ppl.unmixing.results.alignment import at_count, most_probable
from nobias_ppl.unmixing.subspace.record import GeneMap, Subspace


def factor_result(sampled: xr.DataTree, subspace: Subspace) -> xr.DataTree:
    """Turn what ``nb.sample`` returns for an unmixing model into what ``nb.unmix`` returns.

    The model's variables must be named ``vertices`` and ``scores``. Samples lie along
    ``specimen``, because ArviZ keeps ``sample`` for draws. The groups are:

    - ``posterior``: the few quantities worth plotting, at the most probable number of factors.
    - ``factors``: the same draws of ``scores`` and ``vertices``, and the mean ``signatures``.
      A draw of the signatures is ``gene_mean + loadings @ vertices``.
    - ``log_likelihood``: of each sample with its scores integrated out, in the input's units.
    - ``sample_stats``: every draw, with ``n_factors`` and ``reconstruction_error``.
    """
    genes = subspace.gene_map
    if genes is None:
        raise ValueError("The subspace has no genes behind it. Make it with project().")
    draws, stats = sampled["posterior"].to_dataset(), sampled["sample_stats"].to_dataset()
    counts = stats["n_factors"].to_numpy()
    count = most_probable(counts)
    kept = at_count(counts, count)
    all_scores, all_vertices = draws["scores"].to_numpy(), draws["vertices"].to_numpy()
    errors = np.array(
        [_errors(genes, *chain) for chain in zip(all_scores, all_vertices, strict=True)]
    )
    stats["reconstruction_error"] = ("chain", "draw"), errors
    scores = all_scores[..., :count][kept]
    vertices = all_vertices[..., :count, : count - 1][kept]

    by_draw = ("chain", "draw")
    coords = {"chain": kept[0].ravel(), "draw": np.arange(scores.shape[1]), "factor": range(count)}
    scalars = {
        "noise_sd": np.sqrt(stats["mean_noise_variance"].to_numpy()[kept]) * genes.unit,
        "reconstruction_error": errors[kept],
    }
    if "concentration" in draws and draws["concentration"].ndim == 2:
        scalars["concentration"] = draws["concentration"].to_numpy()[kept]
    posterior = xr.Dataset(
        {name: (by_draw, array) for name, array in scalars.items()}
        | {"mean_score": ((*by_draw, "factor"), scores.mean(axis=2))},
        coords,
        draws.attrs,
    )
    loadings, mean_vertices = genes.loadings[:, : count - 1], vertices.mean(axis=(0, 1))
    leverage = (1 + (mean_vertices**2).sum(axis=1)) / len(subspace.samples)
    candidate = subspace.candidates[count]
    factors = xr.Dataset(
        {
            "scores": ((*by_draw, "specimen", "factor"), scores.astype(np.float32)),
            "vertices": ((*by_draw, "factor", "axis"), vertices),
            "signatures": (
                ("gene", "factor"),
                np.maximum(genes.mean[:, None] + loadings @ mean_vertices.T, 0),
            ),
            "signature_error": (("gene", "factor"), np.outer(genes.errors, np.sqrt(leverage))),
            "gene_mean": ("gene", genes.mean),
            "loadings": (("gene", "axis"), loadings),
            "coordinates": (
                ("specimen", "axis"),
                (subspace.observed[:, :-1] / subspace.spread)[:, : count - 1],
            ),
            "sample_scale": ("specimen", genes.sample_scale),
            "pure": ("specimen", candidate.pure.astype(np.int8)),
        },
        {**coords, "specimen": subspace.samples, "gene": genes.genes},
        {
            "min_factors": subspace.min_factors,
            "max_factors": subspace.max_factors,
            "noise_inflation": candidate.inflation,
            "notes": json.dumps(subspace.notes),
            "warnings": json.dumps(subspace.warnings),
        },
    )
    (pointwise,) = sampled["log_likelihood"].data_vars.values()
    log_likelihood = xr.Dataset(
        {"expression": ((*by_draw, "specimen"), pointwise.to_numpy()[kept] + genes.log_jacobian)},
        {name: factors[name] for name in (*by_draw, "specimen")},
    )
    groups = {
        "posterior": posterior,
        "factors": factors,
        "log_likelihood": log_likelihood,
        "sample_stats": stats,
    }
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=sampled.attrs), **groups})


def _errors(genes: GeneMap, scores: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Equation 10 of the supplement in the input's units, for one chain's draws."""
    gram, weights = genes.loadings.T @ genes.loadings, genes.sample_scale**2
    errors = np.empty(len(scores))
    for draw, (shares, corners) in enumerate(zip(scores, vertices, strict=True)):
        fitted = shares @ corners
        errors[draw] = weights @ (
            genes.squares + (fitted * (fitted @ gram - 2 * genes.products)).sum(1)
        )
    return np.maximum(errors, 0) / (len(genes.mean) * len(weights))
