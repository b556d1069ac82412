"""What the report of an unmixing says."""

from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from nobias_ppl.page.chain_plots import chain_plots
from nobias_ppl.page.content import Content, Plot, Section, number
from nobias_ppl.unmixing.report import plots, share_plots
from nobias_ppl.unmixing.report.answer import SPECTRAL_PRIOR, answer_tables, unmixing_answer
from nobias_ppl.unmixing.results.summary import (
    factor_descriptions,
    group_tables,
    marker_table,
    sample_table,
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
    referenced = "fit" in idata["factors"]
    scalars = [name for name in ("noise_sd", "platform_sd") if name in posterior]
    chains = {name.replace("_", " "): posterior[name].to_numpy() for name in scalars}
    for r, name in enumerate(signatures.columns if "mean_score" in posterior else []):
        chains[f"mean score of {name}"] = posterior["mean_score"].to_numpy()[..., r]
    rates = ", ".join(f"{move} {rate:.1%}" for move, rate in summary["acceptance_rates"].items())
    checks = f"Moves accepted after warm-up: {rates}."
    if not referenced:
        checks += (
            " Births and deaths are refused when the data leave no doubt about the number of "
            f"factors. PSRF1 is {number(summary['psrf1'], 4)} and PSRF2 "
            f"{number(summary['psrf2'], 4)}, for the noise variance; both should be near 1."
        )
    sections = []
    if several:
        shares = _share_plots(idata, scores, "")
        sections.append(
            Section("Scores", [*shares, *([] if referenced else [plots.simplex(idata)])])
        )
        if "groups" in idata["factors"].attrs:
            sections.append(Section("Groups", _share_plots(idata, group_tables(idata), "groups_")))
        if referenced:
            sections.append(Section("Each sample's fit", [share_plots.fits(sample_table(idata))]))
        levels = signatures.drop(columns="other") if referenced else signatures
        shown = [plots.markers(levels, marker_table(idata))]
        sections.append(
            Section("Signatures", shown if referenced else [plots.signatures(levels), *shown])
        )
    if not (referenced or summary.get("n_factors_is_a_choice")):
        settings = summary["settings"]
        prior = [SPECTRAL_PRIOR] * (
            settings.get("model") != "paper" and not settings.get("factors")
        )
        sections.append(Section("Number of factors", [*prior, plots.counts(idata, summary)]))
    sections.append(
        Section(
            "The chains", [checks, *(chain_plots(chains) if chains else [])], summary["converged"]
        )
    )
    return Content(
        title="Unmixing of expression",
        answer=unmixing_answer(summary),
        tables=answer_tables(summary | {"factors": factor_descriptions(idata)}),
        sections=sections,
        methods=_methods(idata, summary),
        references=[_UBLU] * (not referenced),
    )


def _share_plots(idata: xr.DataTree, tables: dict[str, pd.DataFrame], prefix: str) -> list[Plot]:
    compared: Any = idata["effects"] if "covariate" in idata.children.get("effects", ()) else None
    found = [share_plots.stacked(tables["mean"], compared), share_plots.intervals(tables)]
    if compared is not None:
        found.append(share_plots.by_covariate(tables["mean"], compared))
    return [replace(plot, name=prefix + plot.name) for plot in found]


def _methods(idata: xr.DataTree, summary: dict[str, Any]) -> str:
    settings, fixed, checks = summary["settings"], idata["factors"].attrs, summary["diagnostics"]
    scale = {
        "log2": "Log2 values were returned to the linear scale. ",
        "log10": "Log10 values were returned to the linear scale. ",
        "counts": "Counts were normalised to counts per million. ",
    }.get(settings.get("scale"), "")
    if "fit" in idata["factors"]:
        method, model = "a Bayesian regression on reference profiles", _reference_methods(idata)
    else:
        method = "unsupervised Bayesian linear unmixing (uBLU; Bazot et al. 2013)"
        model = _subspace_methods(settings, fixed, summary["n_factors"])
    if settings.get("adjust"):
        scale += f"The effects of {', '.join(settings['adjust'])} were divided out of each gene. "
    verdict = "converged" if summary["converged"] else "did not converge"
    sizes = idata["sample_stats"].sizes
    return (
        f"Expression of {summary['n_genes']:,} genes in {summary['n_samples']:,} samples was "
        f"decomposed by {method}, as implemented in nobias_ppl {summary['package_version']}. "
        f"{scale}{model}"
        f"{sizes['chain']} chains of {sizes['draw']:,} draws followed {settings['tune']} of "
        f"warm-up (seed {summary['seed']}). They {verdict}: the largest R-hat was "
        f"{number(checks['max_rhat'], 4)} and the smallest bulk effective sample size "
        f"{number(checks['min_ess_bulk'])}. Intervals are central 95% credible intervals."
    )


def _reference_methods(idata: xr.DataTree) -> str:
    factors = idata["factors"]
    return (
        f"The log levels of {factors.sizes['marker']:,} marker genes had Student-t errors about a "
        "mixture of the reference's types, with an effect of the platform on each gene and a share "
        "that no type explains. Each type's yield had a log-normal prior with a standard deviation "
        f"of {factors.attrs['yield_sd']:.2f}. "
        + "Profiles and cell sizes were averaged over the donors of a single-cell reference. "
        * ("scores_rna" in factors)
        + "Changes of single genes with the compared covariate were not counted as composition. "
        * ("effects" in idata.children)
    )


def _subspace_methods(settings: dict[str, Any], fixed: Any, count: int) -> str:
    if settings.get("model") == "paper":
        evidence = "an Occam term (Minka 2000) for each"
        model = (
            "Scores had a uniform prior on the simplex, and signatures were non-negative to within "
            "their standard errors. "
        )
    elif "yield_sd" in fixed:
        placed = {"reference": "a reference", "markers": "given marker genes"}
        evidence = "a hand-set prior on the spectrum"
        model = (
            "The robust model was used: genes and samples were weighted by their noise, signatures "
            f"had a prior about {placed.get(settings['types_from'], 'the most specific genes')}, "
            "and the genes' misfit and each sample's purity were inferred. "
        )
    else:
        evidence = "an Occam term for each"
        model = "That version's robust model was used, whose manual describes it. "
    if fixed.get("chosen"):
        return f"{model}The spectrum had no clear gap, and {count} factors were chosen by rule. "
    if fixed["min_factors"] == fixed["max_factors"]:
        return f"{model}The number of factors was fixed at {count}. "
    return (
        f"{model}The number of factors ran from {fixed['min_factors']} to {fixed['max_factors']}, "
        f"with {evidence} of the principal axes, and was sampled by reversible jumps. Results are "
        "given at its most probable value. "
    )
