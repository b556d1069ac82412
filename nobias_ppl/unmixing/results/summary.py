"""The tables and the summary of an unmixing result."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.inference.diagnostics import MAX_RHAT, MIN_ESS
from nobias_ppl.unmixing.knowledge import Markers, read_groups
from nobias_ppl.unmixing.results.psrf import psrf

MARKERS_A_FACTOR = 25
# A sample fits poorly below this correlation, or with this many times the median sample's noise.
POOR_FIT, POOR_NOISE = 0.5, 3
_SLIGHT_NOISE = 0.2
# A factor that no sample holds this much of is placed by extrapolation.
_NEARLY_PURE = 0.85
# A pattern that is no factor gets a note if its eigenvalue is this many times the noise's largest.
_NOTABLE_PATTERN = 2


def factor_names(idata: xr.DataTree) -> list[str]:
    labels = idata["factors"]["scores"]["factor"].to_numpy().tolist()
    return [label if isinstance(label, str) else f"factor_{label}" for label in labels]


def n_factors(idata: xr.DataTree) -> int:
    """``other`` is no factor of its own, and is not counted."""
    return idata["factors"].sizes["factor"] - ("fit" in idata["factors"])


def score_tables(idata: xr.DataTree, of: str | None = None) -> dict[str, pd.DataFrame]:
    """``mean``, and ``lower`` and ``upper`` of the 95% interval: each samples × factors.

    With a reference of single cells they are fractions of cells, or of RNA if `of` is ``"rna"``.
    """
    if of not in (None, "rna"):
        raise InputError(f'of is {of!r}: give "rna", or leave it out.')
    factors = idata["factors"]
    scores = factors["scores_rna" if of and "scores_rna" in factors else "scores"]
    return _estimates(idata, scores.to_numpy(), factor_names(idata))


def group_tables(idata: xr.DataTree, groups: Markers | None = None) -> dict[str, pd.DataFrame]:
    """``score_tables`` of sums of types, taken draw by draw. A factor in no group stays by itself.

    `groups` is as in ``unmix``, and by default what that was given.
    """
    names, factors = factor_names(idata), idata["factors"]
    if groups is None and "groups" not in factors.attrs:
        raise InputError("This result has no groups. Give each group's list of types.")
    members = json.loads(factors.attrs["groups"]) if groups is None else read_groups(groups, names)
    grouped = {name for types in members.values() for name in types}
    members |= {name: [name] for name in names if name not in grouped}
    belongs = np.transpose([np.isin(names, types) for types in members.values()])
    return _estimates(idata, factors["scores"].to_numpy() @ belongs, list(members))


def _estimates(idata: xr.DataTree, shares: np.ndarray, names: list[str]) -> dict[str, pd.DataFrame]:
    draws = shares.reshape(-1, *shares.shape[2:])
    mean = draws.mean(axis=0, dtype=float)
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=0).astype(float)
    samples = pd.Index(idata["factors"]["specimen"].to_numpy(), name="sample")
    # A spike at 0 or 1 can leave the mean outside the quantiles.
    arrays = {"mean": mean, "lower": np.minimum(lower, mean), "upper": np.maximum(upper, mean)}
    return {name: pd.DataFrame(array, samples, names) for name, array in arrays.items()}


def sample_table(idata: xr.DataTree) -> pd.DataFrame:
    """How well the reference explains each sample.

    ``fit`` is the correlation of the markers' log levels with those of the fitted mixture, and
    ``noise`` their error in natural logs once the platform's effects are taken out.
    """
    factors = idata["factors"]
    if "fit" not in factors:
        raise InputError("This result has no check of a reference. Unmix again with reference=.")
    fit, noise = factors["fit"].to_numpy(), factors["sample_noise"].to_numpy()
    poor = (fit < POOR_FIT) | (noise > max(POOR_NOISE * np.median(noise), _SLIGHT_NOISE))
    samples = pd.Index(factors["specimen"].to_numpy(), name="sample")
    return pd.DataFrame({"fit": fit, "noise": noise, "poor_fit": poor}, samples)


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
        if f"{move}_tried" in stats
    } | {
        name.removesuffix("_acceptance"): float(stats[name].mean())
        for name in map(str, stats.data_vars)
        if name.endswith("_acceptance")
    }
    scores, at_mode = score_tables(idata), counts == (count := n_factors(idata))
    summary = {
        "converged": bool(attrs["converged"]),
        "n_factors": count,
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
            "unsettled": json.loads(attrs.get("unsettled", "[]")),
            "sweeps": int(attrs["sweeps"]),
            "sampling_seconds": float(attrs["sampling_seconds"]),
        },
    }
    summary["n_factors_is_a_choice"] = bool(factors.attrs.get("chosen"))
    if "effects" in idata.children:
        summary["effects"] = effect_table(idata).to_dict("records")
    notes = json.loads(factors.attrs["notes"])
    if "fit" in factors:
        checks = sample_table(idata)
        summary["poor_fit"] = checks.index[checks["poor_fit"]].tolist()
        summary["of_cells"] = "scores_rna" in factors
    elif pure := summary["pure_samples"]:
        notes.append(f"{len(pure)} samples are probably pure, and they help to place the factors.")
    strength = factors.attrs.get("next_pattern", 1)
    if strength > _NOTABLE_PATTERN and not summary["n_factors_is_a_choice"]:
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
    if "diverging" in summary["diagnostics"]["unsettled"]:
        found.append(
            f"The run did not converge: {float(idata['sample_stats']['diverging'].mean()):.1%} of "
            "the draws ended a path that diverged. In Python, give target_accept=0.95."
        )
    elif not summary["converged"]:
        rhat = f"{attrs['max_rhat']:.3f}" if attrs["max_rhat"] < 100 else "over 100"
        found.append(
            f"The run did not converge: R-hat is {rhat} (target {MAX_RHAT}) and the effective "
            f"sample size {attrs['min_ess_bulk']:.0f} (target {MIN_ESS}), worst for "
            f"{attrs['slowest_quantity']}. Give more --draws, or fewer factors."
        )
    if "poor_fit" in summary:
        poor = summary["poor_fit"]
        named = ", ".join(poor[:5]) + f" and {len(poor) - 5} more" * (len(poor) > 5)
        found += [
            f"The reference explains {len(poor)} of the {summary['n_samples']} samples poorly: "
            f"{named}. Do not rely on their scores. Check the tissue, the species and both files' "
            "scales. samples.csv has each sample's fit."
        ] * bool(poor)
        return found + json.loads(fixed["warnings"])
    if fixed["min_factors"] < cap and summary["n_factors_posterior"].get(str(cap), 0) > 0.1:
        remedy = (
            "The paper's model counts uneven noise as factors: try --model robust."
            if paper
            else "Raise --max-factors if the samples allow."
        )
        found.append(
            f"The number of factors sits at the cap of {cap}, so the data may hold more. {remedy}"
        )
    if summary["n_factors_is_a_choice"]:
        found.append(
            "The patterns in these samples fade with no clear gap, so the number of factors is a "
            f"choice and not a finding. These {count} stand well above the noise and change some "
            "genes greatly. Give --factors for a coarser or a finer reading."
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
