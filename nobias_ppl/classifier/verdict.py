"""One verdict on a state, from the motion that the fit gave it and the network's second opinion."""

from typing import Any

import numpy as np

from nobias_ppl.classifier.kinds import NAMES, TYPES
from nobias_ppl.classifier.pooling import ANOMALOUS_LEVEL, FEWEST_STEPS, decide

_APPARENT = "Its D is an apparent one that depends on the lag."
_KINDS = ("brownian", "fractional", "confined", "directed")
"""The kinds of a fit that the network has a counterpart of."""


def verdict(
    probabilities: np.ndarray, alpha: float | None, motion: str | None, exponent: float = 1.0
) -> dict[str, Any]:
    """The fields of `classify_states` that judge a state.

    Args:
        probabilities, alpha: the network's. With too little data, alpha is None.
        motion, exponent: the fit's. A result that names no kinds of motion has None.
    """
    called = decide(probabilities)
    anomalous = bool(probabilities[1:].sum() >= ANOMALOUS_LEVEL)
    if motion not in _KINDS:
        apparent, note = anomalous, _network_alone(called, anomalous, alpha)
    else:
        against = alpha is not None and bool(
            _support(probabilities, alpha, motion, exponent) <= 1 - ANOMALOUS_LEVEL
        )
        # The fit measures the true D inside a corral and along a run, unless it is neither.
        unmodelled = against and (motion == "brownian" or called in ("CTRW", "LW"))
        apparent = motion == "fractional" or unmodelled
        note = _both(called, anomalous, alpha, motion, against)
    return {
        "diffusion_type": called,
        "type_probabilities": dict(zip(TYPES, probabilities.tolist(), strict=True)),
        "alpha": alpha,
        "D_is_apparent": apparent,
        "type_note": f"{note} {_APPARENT}" if apparent else note,
    }


def _support(probabilities: np.ndarray, alpha: float, motion: str, exponent: float) -> float:
    """The network's probability for the types that describe the same motion as the fit."""
    p = dict(zip(TYPES, probabilities, strict=True))
    if motion == "directed":
        return p["LW"] + p["FBM"] * (alpha > 1)
    if motion == "fractional":  # The network's FBM has exponents at least 0.1 from 1.
        return p["FBM"] * ((alpha > 1) == (exponent > 1)) + p["BM"] * (abs(exponent - 1) < 0.1)
    return p["BM" if motion == "brownian" else "confined"]


def _seen(called: str, anomalous: bool, alpha: float) -> str:
    if called in ("BM", "confined"):
        return NAMES[called]
    if called != "undetermined":
        return f"{'' if called == 'FBM' else 'a '}{NAMES[called]} (alpha {alpha:.2f})"
    return (
        f"anomalous motion of no clear type (alpha {alpha:.2f})" if anomalous else "no clear type"
    )


def _network_alone(called: str, anomalous: bool, alpha: float | None) -> str:
    if alpha is None:
        return (
            f"Too little data to name the type of diffusion: the network needs {FEWEST_STEPS} "
            "steps in unbroken runs of 5 or more."
        )
    if called == "undetermined" and not anomalous:
        return "The evidence does not settle the type of diffusion."
    return f"The network finds {_seen(called, anomalous, alpha)}."


def _both(called: str, anomalous: bool, alpha: float | None, motion: str, against: bool) -> str:
    kind = "Brownian" if motion == "brownian" else motion
    if alpha is None:
        return f"The fit finds the motion {kind}. The network has too little data to check that."
    seen = _seen(called, anomalous, alpha)
    if not against and called == "undetermined":
        return f"The fit finds the motion {kind}. The network neither confirms nor rules that out."
    if called == "BM" and motion != "brownian" and not against:
        return f"The fit finds the motion {kind}, but the network cannot tell it from Brownian."
    if not against:
        named = "" if called in ("BM", "confined") else f": it finds {seen}"
        return f"The fit finds the motion {kind}, and the network agrees{named}."
    advice = (
        "The fit cannot describe such motion, so take its kind as only the nearest one."
        if called in ("CTRW", "LW")
        else "Treat the kind as unsettled."
    )
    if called == "undetermined":
        seen = "that unlikely, though it settles on no other type"
    return (
        f"The fit and the network disagree: the fit finds the motion {kind}, and the network "
        f"finds {seen}. {advice}"
    )
