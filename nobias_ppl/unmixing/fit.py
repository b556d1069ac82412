"""``unmix``: the whole of uBLU on one matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.inference.sampling import sample
from nobias_ppl.unmixing.knowledge import Knowledge, Markers, Matrix, Sheet, gather
from nobias_ppl.unmixing.model import paper_unmixing_model, robust_unmixing_model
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
    reference: Matrix | None = None,
    reference_scale: str | None = None,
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
        reference: genes × types. Those factors take the types' names, and others may be found.
        markers: a table with the columns ``gene`` and ``type``, or each type's list of genes.
        samples: a sheet of covariates, with the samples' names in ``sample`` or in the index.
        adjust: its columns that distort the genes, such as a batch or a kit.
        compare: its column whose effect on each factor's share is wanted.
        sampling: the keywords of ``sample``, such as ``random_seed``, ``draws`` and ``chains``.

    Returns:
        InferenceData with the groups of ``factor_result``, and ``effects`` if a covariate was
        compared. ``score_tables``, ``signature_table``, ``marker_table``, ``effect_table`` and
        ``unmixing_summary`` read it.
    """
    knowledge = gather(
        expression,
        scale=scale,
        reference=reference,
        reference_scale=reference_scale,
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
    build = robust_unmixing_model if model == "robust" else paper_unmixing_model
    settings = {"model": model, "factors": factors, "max_factors": max_factors}
    sampled = sample(
        model=build(subspace),
        settings=settings | knowledge.settings,
        input_checksum=knowledge.expression.checksum,
        **sampling,
    )
    result = factor_result(sampled, subspace)
    if knowledge.compared:
        rng = np.random.default_rng(result.attrs["seed"])
        result["effects"] = draw_effects(result, knowledge.compared, rng)
    return result
