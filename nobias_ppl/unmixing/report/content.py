"""What the report of an unmixing says."""

from typing import Any

import xarray as xr

from nobias_ppl.page.chain_plots import chain_plots
from nobias_ppl.page.content import Content, Section, number
from nobias_ppl.unmixing.report import plots
from nobias_ppl.unmixing.report.answer import answer_tables, unmixing_answer
from nobias_ppl.unmixing.results.summary import (
    factor_descriptions,
    marker_table,
    score_tables,
    signature_table,
)

_UBLU = (
    "Bazot, Dobigeon, Tourneret, Zaas, Ginsburg and Hero (2013). Unsupervised Bayesian linear "
    "unmixing of gene expression microarrays. BMC Bioinformatics 14, 99."
)


def unmixing_content(idata: xr.DataTree, summary: dict[str, Any]) -> Content:
    scores, signatures = score_tables(idata), signature_table(idata)
    posterior, several = idata["posterior"], signatures.shape[1] > 1
    chains = {"noise sd": posterior["noise_sd"].to_numpy()} if "noise_sd" in posterior else {}
    for r, name in enumerate(signatures.columns if "mean_score" in posterior else []):
        chains[f"mean score of {name}"] = posterior["mean_score"].to_numpy()[..., r]
    rates = ", ".join(f"{move} {rate:.1%}" for move, rate in summary["acceptance_rates"].items())
    checks = (
        f"PSRF1 is {number(summary['psrf1'], 4)} and PSRF2 {number(summary['psrf2'], 4)}, for the "
        f"noise variance; both should be near 1. Moves accepted after warm-up: {rates}. Births and "
        "deaths are refused when the data leave no doubt about the number of factors."
    )
    sections = []
    if several:
        sections += [
            Section("Scores", [plots.scores(scores), plots.simplex(idata)]),
            Section(
                "Signatures",
                [plots.signatures(signatures), plots.markers(signatures, marker_table(idata))],
            ),
        ]
    sections += [
        Section("Number of factors", [plots.counts(idata, summary)]),
        Section(
            "The chains", [checks, *(chain_plots(chains) if chains else [])], summary["converged"]
        ),
    ]
    return Content(
        title="Unmixing of expression",
        answer=unmixing_answer(summary),
        tables=answer_tables(summary | {"factors": factor_descriptions(idata)}),
        sections=sections,
        methods=_methods(idata, summary),
        references=[_UBLU],
    )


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
    elif "yield_sd" in fixed:
        placed = {"reference": "a reference", "markers": "given marker genes"}
        model = (
            "The robust model was used: genes and samples were weighted by their noise, signatures "
            f"had a prior about {placed.get(settings['types_from'], 'the most specific genes')}, "
            "and the genes' misfit and each sample's purity were inferred. "
        )
    else:
        model = "That version's robust model was used, whose manual describes it. "
    if settings.get("adjust"):
        scale += f"The effects of {', '.join(settings['adjust'])} were divided out of each gene. "
    evidence = "the spectrum's evidence" if "yield_sd" in fixed else "an Occam term"
    evidence = "an Occam term (Minka 2000)" if settings.get("model") == "paper" else evidence
    count = (
        f"The number of factors was fixed at {summary['n_factors']}. "
        if fixed["min_factors"] == fixed["max_factors"]
        else f"The number of factors had a uniform prior from {fixed['min_factors']} to "
        f"{fixed['max_factors']}, with {evidence} for the principal axes, and was sampled by "
        "reversible jumps. Results are given at its most probable value. "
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
