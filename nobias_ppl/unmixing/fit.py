"""``unmix``: the whole of uBLU on one matrix."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.inference.sampling import sample
from nobias_ppl.unmixing.knowledge import Knowledge, Markers, Matrix, Sheet, gather
from nobias_ppl.unmixing.model import paper_unmixing_model, robust_unmixing_model
from nobias_ppl.unmixing.reference.model import reference_unmixing_model
from nobias_ppl.unmixing.reference.panel import Panel
from nobias_ppl.unmixing.reference.profiles import Reference
from nobias_ppl.unmixing.reference.step import ReferenceStep
from nobias_ppl.unmixing.results.effects import draw_effects
from nobias_ppl.unmixing.results.factors import factor_result
from nobias_ppl.unmixing.subspace.projection import subspace_of


def unmix(
    expression: Matrix,
    *,
    model: str = "robust",
    factors: int | None = None,
    max_factors: int | None = None,
    scale: str | None = None,
    reference: Matrix | Reference | None = None,
    reference_scale: str | None = None,
    cell_type: str | None = None,
    donor: str | None = None,
    groups: Markers | None = None,
    markers: Markers | None = None,
    samples: Sheet | None = None,
    adjust: str | Sequence[str] = (),
    compare: str | None = None,
    **sampling: Any,
) -> xr.DataTree:
    """Split a genes × samples matrix into signatures, and each sample's shares of them.

    Args:
        expression: from ``read_expression``, or a file, DataFrame or array of genes × samples.
        model: ``"robust"`` or ``"paper"``.
        factors: fixes the number of factors, named types included.
        max_factors: by default 10, or 3 more than a reference has, or what the samples allow.
        scale, reference_scale: what the values are; see ``read_expression``.
        reference: genes × types, or single cells. The factors are then its types, any unknown
            ones that vary, and ``other``.
        cell_type, donor: the columns that give each single cell's type and donor.
        groups: a table with the columns ``type`` and ``group``, or each group's list of types.
        markers: a table with the columns ``gene`` and ``type``, or each type's list of genes.
        samples: a sheet of covariates, with the samples' names in ``sample`` or in the index.
        adjust: its columns that distort the genes, such as a batch or a kit.
        compare: its column whose effect on each factor's share is wanted.
        sampling: the keywords of ``sample``, such as ``random_seed``, ``draws`` and ``chains``.

    Returns:
        InferenceData with the groups of ``factor_result``, and ``effects`` if a covariate was
        compared. ``score_tables``, ``group_tables``, ``sample_table``, ``signature_table``,
        ``marker_table``, ``effect_table`` and ``unmixing_summary`` read it.
    """
    knowledge = gather(
        expression,
        scale=scale,
        reference=reference,
        reference_scale=reference_scale,
        cell_type=cell_type,
        donor=donor,
        groups=groups,
        markers=markers,
        samples=samples,
        adjust=adjust,
        compare=compare,
    )
    return fit_knowledge(knowledge, model, factors, max_factors, **sampling)


def fit_knowledge(
    knowledge: Knowledge, model: str, factors: int | None, max_factors: int | None, **sampling: Any
) -> xr.DataTree:
    """``unmix``, for input that is already checked."""
    subspace = subspace_of(knowledge, model, factors, max_factors)
    if isinstance(subspace, Panel):
        built = reference_unmixing_model(subspace)
        hidden = ("relative_amounts", "dilution_rank")
        sampling.setdefault("step", ReferenceStep(model=built, hidden=hidden))
    else:
        built = (robust_unmixing_model if model == "robust" else paper_unmixing_model)(subspace)
    settings = {"model": model, "factors": factors, "max_factors": max_factors}
    sampled = sample(
        model=built,
        settings=settings | knowledge.settings,
        input_checksum=knowledge.expression.checksum,
        **sampling,
    )
    result = factor_result(sampled, subspace)
    if knowledge.groups:
        result["factors"].attrs["groups"] = json.dumps(knowledge.groups)
    if knowledge.compared:
        rng = np.random.default_rng(result.attrs["seed"])
        result["effects"] = draw_effects(result, knowledge.compared, rng)
    return result
