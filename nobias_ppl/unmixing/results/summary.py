"""The tables and the summary of an unmixing result."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.inference.diagnostics import MAX_RHAT, MIN_ESS
from nobias_ppl.unmixing.results.psrf import psrf
from nobias_ppl.unmixing.subspace.occam import MUCH_DISCREPANCY

MARKERS_A_FACTOR = 25
# A factor that no sample holds this much of is placed by extrapolation.
_NEARLY_PURE = 0.85


def factor_names(idata: xr.DataTree) -> list[str]:
    return [f"factor_{r}" for r in range(idata["factors"].sizes["factor"])]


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
        rival = np.delete(levels, r, axis=1).max(axis=1)
        rival_bound = np.delete(levels + 2 * errors, r, axis=1).max(axis=1)
        specificity = (np.maximum(levels[:, r] - 2 * errors[:, r], 0) + floor) / (
            rival_bound + floor
        )
        order = np.argsort(-specificity, kind="stable")
        best = order[levels[order, r] > rival[order]][:n_markers]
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
    scores = score_tables(idata)
    summary = {
        "converged": bool(attrs["converged"]),
        "n_factors": factors.sizes["factor"],
        "n_factors_posterior": {
            str(k): float(p) for k, p in zip(seen, times / times.sum(), strict=True)
        },
        "n_genes": factors.sizes["gene"],
        "n_samples": factors.sizes["specimen"],
        "reconstruction_error": float(idata["posterior"]["reconstruction_error"].mean()),
        "psrf1": first,
        "psrf2": second,
        "acceptance_rates": rates,
        "chains_started_at": stats["first_n_factors"].to_numpy()[:, 0].tolist(),
        "largest_scores": scores["mean"].max().tolist(),
        "pure_samples": scores["mean"].index[factors["pure"].to_numpy() > 0].tolist(),
        "diagnostics": {
            "max_rhat": float(attrs["max_rhat"]) if np.isfinite(attrs["max_rhat"]) else None,
            "min_ess_bulk": float(attrs["min_ess_bulk"]),
            "sweeps": int(attrs["sweeps"]),
            "sampling_seconds": float(attrs["sampling_seconds"]),
        },
    }
    notes = json.loads(factors.attrs["notes"])
    if pure := summary["pure_samples"]:
        notes.append(
            f"{len(pure)} samples at the corners were taken for nearly pure, and they place the "
            "factors. If they are mixtures, the scores are shares of those mixtures."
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
        mend = (
            "The paper's model counts uneven noise as factors: try --model robust."
            if paper
            else "Raise --max-factors if the samples allow."
        )
        found.append(
            f"The number of factors sits at the cap of {cap}, so the data may hold more. {mend}"
        )
    distant = [name for name, top in scores["mean"].max().items() if top < _NEARLY_PURE]
    width = float((scores["upper"] - scores["lower"]).to_numpy().mean())
    posterior = idata["posterior"]
    unfilled = "concentration" in posterior and float(posterior["concentration"].mean()) > 1.5
    doubtful = fixed["noise_inflation"] > MUCH_DISCREPANCY or width > 0.1 or unfilled
    if distant and doubtful and not summary["pure_samples"]:
        basis = "the spread of the samples" if paper else "assumptions about the genes"
        found.append(
            "The data cannot place the vertices, that is, the pure factors: no sample is nearly "
            f"pure in {', '.join(map(str, distant))}, so signatures rest on {basis}. Scores may "
            "be off by more than their intervals, though their order across samples is safer. "
            "Pure samples would settle it."
        )
    if summary["n_samples"] < 2 * count + 2 or summary["n_genes"] < 20 * count:
        found.append(
            f"{summary['n_samples']} samples and {summary['n_genes']:,} genes are few for {count} "
            "factors. The number of factors and the intervals are not to be trusted."
        )
    if summary["n_samples"] > summary["n_genes"]:
        found.append("The matrix has more samples than genes. Check that its rows are the genes.")
    return found + json.loads(fixed["warnings"])
