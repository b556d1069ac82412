"""The type of diffusion of each state of a fit."""

from typing import Any

import xarray as xr

from nobias_ppl.classifier.evidence import Labelling, gather_evidence
from nobias_ppl.classifier.pooling import judge


def classify_states(idata: xr.DataTree) -> list[dict[str, Any]]:
    """Classify each state of a `fit_tracks` result from its unstitched segments.

    This imports TensorFlow, which does not survive a fork: call it when all sampling is done.

    Returns:
        For each state, slowest first:

        - `diffusion_type`: BM, FBM, CTRW, LW or undetermined.
        - `type_probabilities`: by type. With too little data, all four are equal.
        - `alpha`: the posterior mean of the exponent, or None with too little data.
        - `D_is_apparent`: the state is not Brownian, so its D depends on the frame interval.
        - `classified_segments`, `classified_steps`: how much was read.
        - `type_note`: a sentence for the user, or None for a Brownian state.

    Raises:
        InputError: the `rnn` extra is not installed.
    """
    return [judge(evidence) for evidence in gather_evidence(Labelling.from_fit(idata))]
