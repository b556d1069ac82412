"""``unmix``: the whole of uBLU on one matrix."""

from typing import Any

import xarray as xr

from nobias_ppl.inference.sampling import sample
from nobias_ppl.unmixing.expression import as_expression
from nobias_ppl.unmixing.model import paper_unmixing_model, robust_unmixing_model
from nobias_ppl.unmixing.results.factors import factor_result
from nobias_ppl.unmixing.subspace.projection import project


def unmix(
    expression: Any,
    *,
    model: str = "robust",
    factors: int | None = None,
    max_factors: int | None = None,
    min_share: float | None = None,
    scale: str | None = None,
    **sampling: Any,
) -> xr.DataTree:
    """Split a genes × samples matrix into signatures, and each sample's shares of them.

    Args:
        expression: from ``read_expression``, or a DataFrame or array of genes × samples.
        model, factors, max_factors, min_share: see ``project``.
        scale: of a DataFrame or array; see ``read_expression``.
        sampling: the keywords of ``sample``, such as ``random_seed``, ``draws`` and ``chains``.

    Returns:
        InferenceData with the groups of ``factor_result``. ``score_tables``, ``signature_table``,
        ``marker_table`` and ``unmixing_summary`` read it.
    """
    expression = as_expression(expression, scale)
    settings: dict[str, Any] = {
        "model": model,
        "factors": factors,
        "max_factors": max_factors,
        "min_share": min_share,
    }
    subspace = project(expression, **settings)
    build = robust_unmixing_model if model == "robust" else paper_unmixing_model
    sampled = sample(
        model=build(subspace),
        settings=settings | {"scale": expression.scale},
        input_checksum=expression.checksum,
        **sampling,
    )
    return factor_result(sampled, subspace)
