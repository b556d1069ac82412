"""A warm-up for tracks that need many states (section 5 of samplers/hdp_hmm.md)."""

import numpy as np

from nobias_ppl.tracks.paper.kernels.blocked_sweep import Parameters, sweep_occupied
from nobias_ppl.tracks.paper.kernels.gaussian import NormalInverseWishart
from nobias_ppl.tracks.paper.kernels.gaussian_hmm import Labelling, PackedSteps
from nobias_ppl.tracks.paper.kernels.hdp import Concentrations
from nobias_ppl.tracks.paper.kernels.split_merge import split_and_merge

CROWDED = 5
"""With fewer occupied states, splits and merges cross between the modes unaided."""
_ROUNDS, _JUMPS, _SWEEPS = 400, 12, 8
COOLING_SWEEPS = _ROUNDS * (_JUMPS + _SWEEPS)


def cool(
    rng: np.random.Generator,
    data: PackedSteps,
    state: Parameters,
    hyper: Concentrations,
    prior: NormalInverseWishart,
    labelling: Labelling,
    seeds: np.ndarray,
) -> tuple[Parameters, Labelling]:
    """Let new states come at no price, and then raise the price slowly to its true value.

    Among overlapping states a new one earns its price only after the others have made room.
    """
    for gamma in np.geomspace(max(hyper.weights, 1), hyper.weights, _ROUNDS).tolist():
        cheap = hyper._replace(weights=gamma)
        state, labelling, _ = split_and_merge(
            rng, data, state, cheap, prior, labelling, _JUMPS, seeds
        )
        labelling = sweep_occupied(rng, data, state, hyper, prior, True, labelling, _SWEEPS)
    return state, labelling
