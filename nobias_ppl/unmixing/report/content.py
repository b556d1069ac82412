"""What the report of an unmixing says."""

from typing import Any

import pandas as pd
import xarray as xr

from nobias_ppl.page.chain_plots import chain_plots
from nobias_ppl.page.content import Content, Section, Table, number
from nobias_ppl.unmixing.report import plots
from nobias_ppl.unmixing.results.summary import marker_table, score_tables, signature_table


def unmixing_content(idata: xr.DataTree, summary: dict[str, Any]) -> Content:
    scores, markers = score_tables(idata), marker_table(idata)
    signatures, posterior = signature_table(idata), idata["posterior"]
    chains = {"noise sd": posterior["noise_sd"].to_numpy()} | {
        f"mean score of {name}": posterior["mean_score"].to_numpy()[..., r]
        for r, name in enumerate(signatures.columns)
    }
    rates = ", ".join(f"{move} {rate:.1%}" for move, rate in summary["acceptance_rates"].items())
    checks = (
        f"PSRF1 is {number(summary['psrf1'], 4)} and PSRF2 {number(summary['psrf2'], 4)}, for the "
        f"noise variance; both should be near 1. Moves accepted after warm-up: {rates}. Births and "
        "deaths are refused when the data leave no doubt about the number of factors."
    )
    caption = "A score is a factor's share of a sample. The CSV files hold every sample and gene."
    return Content(
        title="Unmixing of expression",
        answer=unmixing_answer(summary),
        tables=[Table(*factor_rows(scores["mean"], markers), caption, swatches=True)],
        sections=[
            Section("Scores", [plots.scores(scores), plots.simplex(idata)]),
            Section(
                "Signatures",
                [plots.signatures(signatures), plots.markers(signatures, markers)],
            ),
            Section(
                "Number of factors, and the chains",
                [plots.counts(idata, summary), checks, *chain_plots(chains)],
            ),
        ],
        methods=_methods(idata, summary),
    )


def unmixing_answer(summary: dict[str, Any]) -> str:
    count = summary["n_factors"]
    certainty = (
        "as you set"
        if summary["settings"].get("factors")
        else f"with probability {summary['n_factors_posterior'][str(count)]:.2f}"
    )
    return (
        f"{count} factors, {certainty}, in {summary['n_samples']:,} samples of "
        f"{summary['n_genes']:,} genes."
    )


def factor_rows(scores: pd.DataFrame, markers: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    """A header, and one row a factor."""
    rows = [
        [
            str(name),
            f"{column.mean():.2f}",
            f"{column.min():.2f} to {column.max():.2f}",
            str(column.idxmax()),
            ", ".join(markers["gene"][markers["factor"] == name][:5]),
        ]
        for name, column in scores.items()
    ]
    return ["Factor", "Mean score", "Range", "Highest in", "Markers"], rows


def _methods(idata: xr.DataTree, summary: dict[str, Any]) -> str:
    settings, fixed, checks = summary["settings"], idata["factors"].attrs, summary["diagnostics"]
    scale = {
        "log2": "Log2 values were returned to the linear scale. ",
        "counts": "Counts were normalised to counts per million. ",
    }.get(settings.get("scale"), "")
    if settings.get("model") == "paper":
        model = (
            "Scores had a uniform prior on the simplex, and signatures were non-negative to within "
            "their standard errors. "
        )
    else:
        placed = (
            f"{len(summary['pure_samples'])} samples taken for nearly pure"
            if summary["pure_samples"]
            else "the samples and a heavy-tailed prior on the genes' ratios between factors"
        )
        model = (
            "The robust model was used: genes were scaled by their noise, each sample had a scale "
            f"of its own, scores had a Dirichlet prior, and signatures were placed by {placed}. "
        )
    count = (
        f"The number of factors was fixed at {summary['n_factors']}. "
        if fixed["min_factors"] == fixed["max_factors"]
        else f"The number of factors had a uniform prior from {fixed['min_factors']} to "
        f"{fixed['max_factors']}, with an Occam term for the principal axes (Minka 2000), and was "
        "sampled by reversible jumps. Results are given at its most probable value. "
    )
    verdict = "converged" if summary["converged"] else "did not converge"
    sizes = idata["sample_stats"].sizes
    return (
        f"Expression of {summary['n_genes']:,} genes in {summary['n_samples']:,} samples was "
        "decomposed by unsupervised Bayesian linear unmixing (uBLU; Bazot et al. 2013), as "
        f"implemented in nobias_ppl {summary['package_version']}. {scale}{model}{count}"
        f"{sizes['chain']} chains of {sizes['draw']:,} draws followed {settings['tune']} of "
        f"warm-up (seed {summary['seed']}). They {verdict}: the largest R-hat was "
        f"{number(checks['max_rhat'], 4)} and the smallest bulk effective sample size "
        f"{number(checks['min_ess_bulk'])}. Intervals are central 95% credible intervals."
    )
