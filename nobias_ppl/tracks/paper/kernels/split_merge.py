"""Reversible jumps that change the number of states (sections 3 and 4 of samplers/hdp_hmm.md)."""

import math

import numpy as np

from nobias_ppl.inference.jit import inner, kernel
from nobias_ppl.tracks.paper.kernels import birth_map, split_map
from nobias_ppl.tracks.paper.kernels.blocked_sweep import Parameters, label_among, occupied
from nobias_ppl.tracks.paper.kernels.gaussian import (
    NormalInverseWishart,
    draw_emissions,
    log_prior,
)
from nobias_ppl.tracks.paper.kernels.gaussian_hmm import Labelling, PackedSteps
from nobias_ppl.tracks.paper.kernels.hdp import Concentrations, prior_count, prior_total
from nobias_ppl.tracks.paper.kernels.split_map import draw_t, log_t, logit

_SHARE, _SHARE_ERROR = 1.2, 0.4
"""Scales of the intended share's logit: in a split, and about the expected share in a merge."""
_BIRTHS = 0.25
"""The share of the tries that are births or deaths."""
_TABLES = 2
"""A guess at the tables of each state, which shapes the proposal for the occupied weight."""


@inner
def _restricted(state: Parameters, used: np.ndarray) -> Parameters:
    """A copy whose weights and rows sum to 1 over ``used``."""
    length = len(state.weights)
    weights, rows = np.zeros(length), np.zeros((length + 1, length))
    for j in range(length + 2):
        old, new = (state.rows[j], rows[j]) if j <= length else (state.weights, weights)
        total = 1e-300
        for k in used:
            total += old[k]
        for k in used:
            new[k] = old[k] / total
    return Parameters(weights, rows, state.mean.copy(), state.covariance.copy())


@inner
def _log_weight(
    state: Parameters,
    mass: float,
    labelling: Labelling,
    hyper: Concentrations,
    prior: NormalInverseWishart,
) -> float:
    """The log posterior, over the densities with which ``mass`` and the labels are proposed.

    The weights, which sum to 1, are scaled in place to sum to ``mass``.
    """
    used, length = occupied(labelling.counts), len(state.weights)
    each, tables, weights = hyper.weights / length, _TABLES * len(used), state.weights
    total = labelling.log_likelihood - tables * np.log(mass)
    total += math.lgamma(each * len(used) + tables) - math.lgamma(hyper.weights + tables)
    for k in used:
        total += (each - 1) * np.log(weights[k]) - math.lgamma(each)
        total += log_prior(prior, k, state.mean, state.covariance) if len(prior.df) else 0.0
        weights[k] *= mass
    for index in range(len(used) + 1):
        j = used[index] if index < len(used) else length
        inside = steps = 0.0
        for k in used:
            count = prior_count(weights, hyper, j, k)
            total += (count - 1) * np.log(state.rows[j, k]) - math.lgamma(count)
            inside, steps = inside + count, steps + labelling.counts[j, k]
        whole = prior_total(hyper, j)
        total += math.lgamma(inside + steps) + math.lgamma(whole) - math.lgamma(whole + steps)
    return total


@inner
def _pair_chances(state: Parameters, used: np.ndarray) -> np.ndarray:
    """(components, components) the chance of trying each merge. Alike variances are favoured."""
    length = len(state.weights)
    chances, size, total = np.zeros((length, length)), np.zeros(length), 0.0
    for k in used:
        for i in range(state.mean.shape[1]):
            size[k] += state.covariance[k, i, i]
    for a in used:
        for b in used:
            chances[a, b] = (a != b) / (1 + np.log(size[a] / size[b]) ** 2) ** 2
            total += float(chances[a, b])
    for a in used:
        for b in used:
            chances[a, b] /= total
    return chances


@inner
def _merge(
    state: Parameters,
    used: np.ndarray,
    pair: tuple[int, int],
    share: float,
    steps: np.ndarray,
    strength: np.ndarray,
) -> float:
    """Merge in place. Returns the log of the merge's chance and density over the split's."""
    (a, b), n = pair, len(used) - 1
    ratio = np.log(_pair_chances(state, used)[a, b] * n * (len(state.weights) - n))
    ratio += log_t(logit(share), np.log(steps[a] / steps[b]), _SHARE_ERROR)
    ratio -= log_t(logit(share), 0.0, _SHARE)
    if len(strength):
        ratio -= split_map.merge_emissions(state, steps, strength, a, b)
    return ratio - split_map.merge_chain(state, used, a, b, share)


@inner
def _toggled(used: np.ndarray, component: int) -> np.ndarray:
    """``used`` with the component added, or removed if it is there."""
    counts = np.zeros((1, max(used[-1], component) + 1))
    for k in used:
        counts[0, k] = 1
    counts[0, component] = 1 - counts[0, component]
    return occupied(counts)


@inner
def _free_component(rng: np.random.Generator, used: np.ndarray, length: int) -> int:
    b = int(rng.random() * (length - len(used)))
    for k in used:  # b becomes the index of the b-th free component
        b += k <= b
    return b


@inner
def _forget(
    rng: np.random.Generator, state: Parameters, prior: NormalInverseWishart, b: int
) -> None:
    """Give a component that falls idle new emissions from their prior."""
    length, dims = state.mean.shape
    no_steps = np.zeros((length, dims + 1, dims + 1))
    draw_emissions(rng, prior, no_steps, np.full(1, b), state.mean, state.covariance)


@inner
def _propose_split(
    rng: np.random.Generator,
    state: Parameters,
    used: np.ndarray,
    starts: np.ndarray,
    prior: NormalInverseWishart,
) -> tuple[np.ndarray, float]:
    """Split in place. Returns the states then in use, and the log ratio of the proposals."""
    length = len(state.weights)
    if len(used) == length:
        return used, -np.inf
    a, b = used[int(rng.random() * len(used))], _free_component(rng, used, length)
    more, share = _toggled(used, b), 1 / (1 + np.exp(-draw_t(rng, 0.0, _SHARE)))
    split_map.split_chain(rng, state, more, a, b, share)
    steps = split_map.expected_steps(state.rows, more, starts)
    if len(prior.df):
        split_map.split_emissions(rng, state, steps, prior.strength, a, b)
    if not split_map.can_merge(state, more, a, b):
        return used, -np.inf
    return more, _merge(_restricted(state, more), more, (a, b), share, steps, prior.strength)


@inner
def _propose_merge(
    rng: np.random.Generator,
    state: Parameters,
    used: np.ndarray,
    starts: np.ndarray,
    prior: NormalInverseWishart,
) -> tuple[np.ndarray, float]:
    """Merge in place. Returns the states then in use, and the log ratio of the proposals."""
    chances, left, a, b = _pair_chances(state, used), rng.random(), 0, 0
    for j in used:
        for k in used:
            if left >= 0 and j != k:
                left, a, b = left - chances[j, k], j, k
    if a == b or not split_map.can_merge(state, used, a, b):
        return used, -np.inf
    steps = split_map.expected_steps(state.rows, used, starts)
    share = 1 / (1 + np.exp(-draw_t(rng, np.log(steps[a] / steps[b]), _SHARE_ERROR)))
    ratio = _merge(state, used, (a, b), share, steps, prior.strength)
    if len(prior.df):
        _forget(rng, state, prior, b)
    return _toggled(used, b), -ratio


@inner
def _propose_birth_or_death(
    rng: np.random.Generator,
    state: Parameters,
    used: np.ndarray,
    starts: np.ndarray,
    hyper: Concentrations,
    prior: NormalInverseWishart,
    seeds: np.ndarray,
) -> tuple[np.ndarray, float]:
    """In place. Returns the states then in use, and the log ratio of the proposals."""
    length, born = len(state.weights), rng.random() < 0.5
    if len(used) == (length if born else 1):
        return used, -np.inf
    b = _free_component(rng, used, length) if born else used[int(rng.random() * len(used))]
    fewer, more = (used, _toggled(used, b)) if born else (_toggled(used, b), used)
    if born:
        birth_map.give_birth(rng, state, fewer, b, hyper, prior, seeds, starts)
    if not split_map.is_regular(state, more):
        return used, -np.inf
    without = _restricted(state, more) if born else state
    ratio = np.log((length - len(fewer)) / len(more))
    ratio -= birth_map.undo_birth(without, fewer, b, hyper, prior, seeds, starts)
    if not born:
        _forget(rng, state, prior, b)
    return (more, ratio) if born else (fewer, -ratio)


@kernel
def weigh_current(
    rng: np.random.Generator,
    data: PackedSteps,
    parameters: Parameters,
    hyper: Concentrations,
    prior: NormalInverseWishart,
    labelling: Labelling,
) -> tuple[Parameters, float]:
    """The side that a jump leaves: a copy with π normalised over its states, and its log weight."""
    used, mass = occupied(labelling.counts), 0.0
    for k in used:
        mass += parameters.weights[k]
    state = _restricted(parameters, used)
    fit = label_among(rng, data, state, used, np.empty(0, np.int8)).log_likelihood
    labelling = Labelling(fit, labelling.counts, labelling.moments)
    return state, _log_weight(state, mass, labelling, hyper, prior)


@kernel
def weigh_proposed(
    rng: np.random.Generator,
    data: PackedSteps,
    parameters: Parameters,
    hyper: Concentrations,
    prior: NormalInverseWishart,
    used: np.ndarray,
) -> tuple[Parameters, Labelling, float]:
    """The side that it reaches, whose labels and whose states' total weight are drawn afresh."""
    state, length, n = _restricted(parameters, used), len(parameters.weights), len(used)
    labelling = label_among(rng, data, state, used, np.empty(0, np.int8))
    if len(occupied(labelling.counts)) < n:
        return state, labelling, -np.inf
    each = hyper.weights / length
    inside = rng.standard_gamma((each + _TABLES) * n)
    mass = inside / (inside + rng.standard_gamma(each * (length - n)))
    return state, labelling, _log_weight(state, mass, labelling, hyper, prior)


@kernel
def split_and_merge(
    rng: np.random.Generator,
    data: PackedSteps,
    parameters: Parameters,
    hyper: Concentrations,
    prior: NormalInverseWishart,
    labelling: Labelling,
    tries: int,
    seeds: np.ndarray,
) -> tuple[Parameters, Labelling, int]:
    """Try splits and merges, and count those accepted. The arguments are left as they are.

    π is left normalised over the occupied states, so the caller must draw it again. With an empty
    ``prior`` each component keeps its emissions, and only the weights and π are split or merged.
    With ``seeds``, which need a prior, some of the tries are births and deaths.
    """
    used, accepted = occupied(labelling.counts), 0
    state, current = weigh_current(rng, data, parameters, hyper, prior, labelling)
    for _ in range(tries):
        new = _restricted(state, used)
        if len(seeds) and rng.random() < _BIRTHS:
            new_used, ratio = _propose_birth_or_death(
                rng, new, used, data.starts, hyper, prior, seeds
            )
        elif rng.random() < 0.5:
            new_used, ratio = _propose_split(rng, new, used, data.starts, prior)
        else:
            new_used, ratio = _propose_merge(rng, new, used, data.starts, prior)
        if not np.isfinite(ratio):
            continue
        new, labels, proposed = weigh_proposed(rng, data, new, hyper, prior, new_used)
        if -rng.standard_exponential() < proposed - current + ratio:
            state, used, labelling, current = new, new_used, labels, proposed
            accepted += 1
    return state, labelling, accepted
