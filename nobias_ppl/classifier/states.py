"""The type of diffusion of each state of a fit."""

from typing import Any

import numpy as np
import xarray as xr

from nobias_ppl.classifier.evidence import Labelling, gather_evidence
from nobias_ppl.classifier.kinds import TYPES
from nobias_ppl.classifier.network import Network
from nobias_ppl.classifier.pooling import FEWEST_STEPS, pool
from nobias_ppl.classifier.verdict import verdict


def classify_states(idata: xr.DataTree, *, network: Network | None = None) -> list[dict[str, Any]]:
    """The recurrent network's opinion of each state of a `fit_tracks` result.

    Args:
        network: a model from `load_network`, to use instead of the shipped one.

    Returns:
        For each state, slowest first:

        - `diffusion_type`: BM, FBM, CTRW, LW, confined or undetermined.
        - `type_probabilities`: by type. With too little data, all are equal.
        - `alpha`: the posterior mean of the exponent, or None with too little data.
        - `D_is_apparent`: the state's D depends on the frame interval.
        - `classified_segments`, `classified_steps`: how much was read.
        - `type_note`: the verdict in words, which says whether the network agrees with the fit.
    """
    answers = []
    for state, evidence in enumerate(gather_evidence(Labelling.from_fit(idata), network)):
        lengths = np.zeros(0, int) if evidence is None else evidence.length
        probabilities, alpha = np.full(len(TYPES), 1 / len(TYPES)), None
        if evidence is not None and lengths.sum() >= FEWEST_STEPS:
            probabilities, alpha = pool(evidence)
        read = {"classified_segments": len(lengths), "classified_steps": int(lengths.sum())}
        answers.append(verdict(probabilities, alpha, *_fitted_motion(idata, state)) | read)
    return answers


def _fitted_motion(idata: xr.DataTree, state: int) -> tuple[str | None, float]:
    if "states" not in idata.children or "motion" not in idata["states"].variables:
        return None, 1.0
    draws = idata["states"].to_dataset().isel(state=state)
    motion = str(draws["motion"].item())
    return motion, float(draws["exponent"].mean()) if motion == "fractional" else 1.0
