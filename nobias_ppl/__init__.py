"""Bayesian models in PyMC that work out how many hidden components the data hold.

Names load on first use, so that ``nobias --help`` does not wait for PyMC.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"
FORMAT_VERSION = 1

_HOMES = {
    "InputError": "errors",
    "UnsupportedModelError": "errors",
    "Tracks": "tracks",
    "fit_cells_on": "cluster",
    "read_tracks": "io.read_tracks",
    "sample": "samplers.driver",
    "fit_tracks": "fit",
    "summarize": "posterior.summary",
    "step_table": "posterior.summary",
    "camera_model": "models.camera",
    "CameraStep": "samplers.camera.step",
    "CameraTracks": "distributions.camera",
    "StateCount": "distributions.state_count",
    "StateWeights": "distributions.hdp",
    "InitialStates": "distributions.hdp",
    "StickyTransitions": "distributions.hdp",
    "simulate_tracks": "simulate.switching",
    "load_result": "io.results",
    "classify_tracks": "classifier.whole_tracks",
    "classify_states": "classifier.states",
    "unmix": "unmixing",
    "read_expression": "io.read_expression",
    "Expression": "expression",
    "as_expression": "expression",
    "simulate_mixtures": "simulate.mixtures",
    "project": "subspace.projection",
    "Subspace": "subspace.record",
    "paper_unmixing_model": "models.unmixing",
    "robust_unmixing_model": "models.unmixing",
    "ReversibleJump": "samplers.reversible_jump",
    "factor_result": "posterior.factors",
    "Vertices": "distributions.unmixing",
    "Scores": "distributions.unmixing",
    "Imbalance": "distributions.unmixing",
    "LinearMixture": "distributions.unmixing",
    "score_tables": "posterior.factor_summary",
    "signature_table": "posterior.factor_summary",
    "marker_table": "posterior.factor_summary",
    "unmixing_summary": "posterior.factor_summary",
    "paper_model": "models.paper",
    "HDPHMMStep": "samplers.blocked.step",
    "GaussianSteps": "distributions.hmm",
    "CustomSteps": "distributions.hmm",
    "InverseWishart": "distributions.emissions",
    "StepMeans": "distributions.emissions",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
