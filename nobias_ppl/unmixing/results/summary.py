"""The tables and the summary of an unmixing result."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.inference.diagnostics import MAX_RHAT, MIN_ESS
from nobias_ppl.unmixing.results.psrf import psrf

MARKERS_A_FACTOR = 25
# A factor that no sample holds this much of is placed by extrapolation.
_NEARLY_PURE = 0.85
# A pattern that is no factor gets a note if its eigenvalue is this many times the noise's largest.
_NOTABLE_PATTERN = 2


def factor_names(idata: xr.DataTree) -> list[str]:
    labels = idata["factors"]["scores"]["factor"].to_numpy().tolist()
    return [label if isinstance(label, str) else f"factor_{label}" for label in labels]


def score_tables(idata: xr.DataTree) -> dict[str, pd.DataFrame]:
    """``mean``, and ``lower`` and ``upper`` of the 95% interval: each samples × factors."""
    scores = idata["factors"]["scores"]
    draws = scores.to_numpy().reshape(-1, *scores.shape[2:])
    mean = draws.mean(axis=0, dtype=float)
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=0).astype(float)
    samples = pd.Index(scores["specimen"].to_numpy(), name="sample")
    # A spike at 0 or 1 can leave the mean outside the quantiles.
    arrays = {"mean": mean, "lower": np.minimum(lower, mean), "upper": np.maximum(upper, mean)}
    return {name: pd.DataFrame(a, samples, factor_names(idata)) for name, a in arrays.items()}


def signature_table(idata: xr.DataTree) -> pd.DataFrame:
    """Genes × factors, on the linear scale and clipped at zero."""
    signatures = idata["factors"]["signatures"]
    genes = pd.Index(signatures["gene"].to_numpy(), name="gene")
    return pd.DataFrame(signatures.to_numpy(), genes, factor_names(idata))


def marker_table(idata: xr.DataTree, n_markers: int = MARKERS_A_FACTOR) -> pd.DataFrame:
    """Each factor's most specific genes, the best first.

    ``specificity`` is the gene's level in the factor over its highest in another, each moved two
    standard errors against it. A tenth of the median level is added to both, to hold back genes
    that are barely expressed.
    """
    factors = idata["factors"]
    levels, errors = factors["signatures"].to_numpy(), factors["signature_error"].to_numpy()
    floor = 0.1 * np.median(levels[levels > 0])
    tables = []
    for r, name in enumerate(factor_names(idata)):
        rival = np.delete(levels, r, axis=1).max(axis=1, initial=0)
        rival_bound = np.delete(levels + 2 * errors, r, axis=1).max(axis=1, initial=0)
        specificity = (np.maximum(levels[:, r] - 2 * errors[:, r], 0) + floor) / (
            rival_bound + floor
        )
        order = np.argsort(-specificity, kind="stable")
        best = order[levels[order, r] > rival[order]][: n_markers * (levels.shape[1] > 1)]
        columns = {
            "factor": name,
            "rank": np.arange(1, len(best) + 1),
            "gene": factors["gene"].to_numpy()[best],
            "specificity": specificity[best],
            "level": levels[best, r],
            "highest_other_level": rival[best],
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def effect_table(idata: xr.DataTree) -> pd.DataFrame:
    """The change in each factor's mean share from the reference level, with its 95% interval."""
    if "effects" not in idata.children:
        raise InputError("This result compared no covariate. Unmix again with compare=.")
    draws, rows = idata["effects"]["share_change"], []
    for r, name in enumerate(factor_names(idata)):
        for level in draws["level"].to_numpy():
            change = draws.isel(factor=r).sel(level=level).to_numpy()
            lower, upper = np.quantile(change, [0.025, 0.975])
            rows.append(
                (name, level, idata["effects"].attrs["reference"], change.mean(), lower, upper)
            )
    return pd.DataFrame(rows, columns=["factor", "level", "reference", "mean", "lower", "upper"])


def factor_descriptions(idata: xr.DataTree) -> list[dict[str, Any]]:
    """The summary's ``factors``."""
    markers = marker_table(idata, 5)
    return [
        {
            "name": name,
            "mean_score": float(column.mean()),
            "least_score": float(column.min()),
            "largest_score": float(column.max()),
            "highest_in": str(column.idxmax()),
            "markers": markers["gene"][markers["factor"] == name].tolist(),
        }
        for name, column in score_tables(idata)["mean"].items()
    ]


def unmixing_summary(idata: xr.DataTree) -> dict[str, Any]:
    """What ``summary.json`` says of the fit. docs/unmixing.md describes each field."""
    stats, attrs, factors = idata["sample_stats"], idata.attrs, idata["factors"]
    counts = stats["n_factors"].to_numpy()
    seen, times = np.unique(counts, return_counts=True)
    first, second = psrf(stats["mean_noise_variance"].to_numpy(), counts)
    rates = {
        move: float(stats[f"{move}_accepted"].sum()) / max(int(stats[f"{move}_tried"].sum()), 1)
        for move in ("birth", "death", "switch")
    } | {
        name.removesuffix("_acceptance"): float(stats[name].mean())
        for name in map(str, stats.data_vars)
        if name.endswith("_acceptance")
    }
    scores, at_mode = score_tables(idata), counts == factors.sizes["factor"]
    summary = {
        "converged": bool(attrs["converged"]),
        "n_factors": factors.sizes["factor"],
        "n_factors_posterior": {
            str(k): float(p) for k, p in zip(seen, times / times.sum(), strict=True)
        },
        "factors": factor_descriptions(idata),
        "n_genes": factors.sizes["gene"],
        "n_samples": factors.sizes["specimen"],
        "reconstruction_error": float(stats["reconstruction_error"].to_numpy()[at_mode].mean()),
        "psrf1": first,
        "psrf2": second,
        "acceptance_rates": rates,
        "chains_started_at": stats["first_n_factors"].to_numpy()[:, 0].tolist(),
        "largest_scores": scores["mean"].max().tolist(),
        "pure_samples": scores["mean"].index[factors["pure"].to_numpy() > 0.5].tolist(),
        "diagnostics": {
            "max_rhat": float(attrs["max_rhat"]) if np.isfinite(attrs["max_rhat"]) else None,
            "min_ess_bulk": float(attrs["min_ess_bulk"]),
            "sweeps": int(attrs["sweeps"]),
            "sampling_seconds": float(attrs["sampling_seconds"]),
        },
    }
    if "effects" in idata.children:
        summary["effects"] = effect_table(idata).to_dict("records")
    notes = json.loads(factors.attrs["notes"])
    if pure := summary["pure_samples"]:
        notes.append(f"{len(pure)} samples are probably pure, and they help to place the factors.")
    if (strength := factors.attrs.get("next_pattern", 1)) > _NOTABLE_PATTERN:
        notes.append(
            f"The largest pattern that was not counted as a factor is {strength:,.0f} times the "
            "noise. It was taken for misfit, which widens the intervals. If it is a batch, give "
            f"--adjust. If it is a cell type, give --factors {summary['n_factors'] + 1}."
        )
    return summary | {"warnings": _warnings(idata, summary, scores), "notes": notes}


def _warnings(
    idata: xr.DataTree, summary: dict[str, Any], scores: dict[str, pd.DataFrame]
) -> list[str]:
    attrs, fixed = idata.attrs, idata["factors"].attrs
    paper = json.loads(attrs["settings"]).get("model") == "paper"
    found, count, cap = [], summary["n_factors"], int(fixed["max_factors"])
    if not summary["converged"]:
        found.append(
            f"The run did not converge: R-hat is {attrs['max_rhat']:.3f} (target {MAX_RHAT}) and "
            f"the effective sample size {attrs['min_ess_bulk']:.0f} (target {MIN_ESS}), worst for "
            f"{attrs['slowest_quantity']}. Give more --draws, or fewer factors with --factors."
        )
    if fixed["min_factors"] < cap and summary["n_factors_posterior"].get(str(cap), 0) > 0.1:
        remedy = (
            "The paper's model counts uneven noise as factors: try --model robust."
            if paper
            else "Raise --max-factors if the samples allow."
        )
        found.append(
            f"The number of factors sits at the cap of {cap}, so the data may hold more. {remedy}"
        )
    if count == 1:
        found.append(
            "The samples differ by no more than noise and slight technical patterns, so there is "
            "nothing to unmix. The one factor is their mean."
        )
    referenced = json.loads(attrs["settings"]).get("types_from") == "reference"
    placed = fixed["n_named"] if referenced else 0
    distant = [name for name, top in scores["mean"].max()[placed:].items() if top < _NEARLY_PURE]
    if distant and float((scores["upper"] - scores["lower"]).to_numpy().mean()) > 0.1:
        basis = "the spread of the samples" if paper else "marker genes"
        found.append(
            "The data cannot place the vertices, that is, the pure factors, precisely: no sample "
            f"is nearly pure in {', '.join(map(str, distant))}, so signatures rest on {basis} and "
            "the intervals are wide. Differences between samples are surer than the scores' size. "
            "Pure samples or a reference would narrow them."
        )
    few_samples = summary["n_samples"] < 2 * (count - placed) + 2 and count > max(placed, 1)
    if few_samples or summary["n_genes"] < 20 * count:
        found.append(
            f"{summary['n_samples']} samples and {summary['n_genes']:,} genes are few for {count} "
            "factors. The number of factors and the intervals are not to be trusted."
        )
    if summary["n_samples"] > summary["n_genes"]:
        found.append("The matrix has more samples than genes. Check that its rows are the genes.")
    return found + json.loads(fixed["warnings"])
