"""From the draws of the model with a reference to a result in the user's genes and units."""

import json

import numpy as np
import xarray as xr

from nobias_ppl.unmixing.reference.panel import Panel

_BY_DRAW = ("chain", "draw")
# A sample is taken for pure in a draw in which one type has this much of it.
_PURE = 0.98
# These are the model's own means to the scores. A user's variables are kept.
_WORKINGS = ("relative_amounts", "dilution_rank", "platform", "scores", "scores_rna")


def reference_result(sampled: xr.DataTree, panel: Panel) -> xr.DataTree:
    """``factor_result``, for a ``Panel``."""
    draws, stats = sampled["posterior"].to_dataset(), sampled["sample_stats"].to_dataset()
    knowledge, scores, count = panel.knowledge, draws["scores"], len(panel.types)
    signatures = np.column_stack([panel.profiles, np.zeros(len(panel.profiles))])
    shares = {name: draws[name] for name in _WORKINGS[-2:] if name in draws}
    factors = xr.Dataset(
        shares
        | {
            "signatures": (("gene", "factor"), signatures),
            "signature_error": (("gene", "factor"), 0 * signatures),
            "platform": draws["platform"].mean(_BY_DRAW),
            "fit": ("specimen", panel.fit),
            "sample_noise": ("specimen", panel.noise),
            "pure": (scores[..., :count].max("factor") > _PURE).mean(_BY_DRAW),
        },
        {"gene": knowledge.expression.genes},
        {
            "min_factors": count,
            "max_factors": count,
            "n_named": len(knowledge.types),
            "yield_sd": panel.yield_sd,
            "notes": json.dumps(knowledge.notes + _notes(panel)),
            "warnings": json.dumps(knowledge.warnings),
        },
    )
    posterior = draws.drop_vars(_WORKINGS, errors="ignore")
    posterior = posterior.drop_vars(
        set(posterior.dims) - {d for v in posterior.values() for d in v.dims}
    )
    posterior["mean_score"] = scores.mean("specimen")
    every = xr.ones_like(scores[..., 0, 0].drop_vars(["specimen", "factor"]), dtype=int)
    stats = stats.assign(
        n_factors=count * every,
        first_n_factors=count * every,
        reconstruction_error=panel.reconstruction_error * every,
        mean_noise_variance=draws["platform"].var("marker"),
    )
    groups = {"posterior": posterior, "factors": factors, "sample_stats": stats}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=sampled.attrs), **groups})


def _notes(panel: Panel) -> tuple[str, ...]:
    notes = [
        f"The fit rests on {len(panel.markers):,} marker genes. Their mismatch with the reference "
        f"leaves each type's yield uncertain by a factor of {np.exp(panel.yield_sd):.2f}."
    ]
    if unknown := panel.types[len(panel.knowledge.types) :]:
        notes.append(
            f"The samples hold types that the reference lacks: {', '.join(unknown)}. Their "
            "signatures come from the samples, and markers.csv helps to name them."
        )
    if panel.gain_sd is None:
        notes.append(
            "The reference covers a small part of the matrix, in other units. So other is only "
            "what a sample lacks against those that are richest in the reference's types."
        )
    return tuple(notes)
