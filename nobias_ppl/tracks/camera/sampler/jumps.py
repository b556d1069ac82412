"""Local reversible jumps: split and merge, birth and death (samplers/camera.md, section 4).

Each pair is one bijection, ``grow`` and ``shrink``, between a state with its auxiliary draws and a
state with one more component. A probability that is cut in two by a share u is moved by logit u,
which has unit Jacobian in log-ratios. So the draws below are all on the real line.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from nobias_ppl.tracks.camera.sampler.idle import chosen
from nobias_ppl.tracks.camera.sampler.target import Rows, State, Target

SEPARATION = 0.3
"""A split sets two states apart by this multiple of a draw from the prior."""
_SHARE_SCALE, _ROW_SCALE, _STAY, _NEWBORN = 0.6, 0.35, (1.5, 1.0), (-4.5, 1.3)


class Proposal(NamedTuple):
    """A state not yet evaluated, and all of the acceptance ratio but the two densities."""

    state: State
    log_ratio: float


def _log_logistic(x: np.ndarray | float, location: np.ndarray | float, scale: float) -> float:
    z = (np.asarray(x) - location) / scale
    return float(np.sum(log_expit(z) + log_expit(-z) - np.log(scale)))


def _insert(slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give the new state a random component. Whoever had that one moves to the new last."""
    chosen = rng.integers(len(slots) + 1)
    return np.append(np.where(slots == chosen, len(slots), slots), chosen)


def _remove(slots: np.ndarray) -> np.ndarray:
    """The inverse of ``_insert``."""
    return np.where(slots[:-1] == len(slots) - 1, slots[-1], slots[:-1])


def _to_end(target: Target, state: State, last: list[int]) -> State:
    return target.reorder(state, np.array([k for k in range(state.n) if k not in last] + last))


def _cut_last(logs: np.ndarray, logit: np.ndarray) -> np.ndarray:
    """Cut the last entry of each row in two. ``logit`` is that of the second part's share."""
    parts = logs[..., -1:] + log_expit(np.stack([-logit, logit], axis=-1))
    return np.concatenate([logs[..., :-1], parts], axis=-1)


def _join_last(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    joined = np.logaddexp(logs[..., -2:-1], logs[..., -1:])
    return np.concatenate([logs[..., :-2], joined], axis=-1), logs[..., -1] - logs[..., -2]


class SplitDraws(NamedTuple):
    """Logits of the new state's share in each row, and how its row differs from its twin's."""

    vectors: np.ndarray  # (vectors,) the first is its share of β
    others: np.ndarray  # (matrices, states - 1)
    twins: np.ndarray  # (matrices, 2)
    difference: np.ndarray  # (matrices, states - 1)

    @classmethod
    def draw(cls, rows: Rows, rng: np.random.Generator) -> "SplitDraws":
        share, shape = rng.logistic(0, _SHARE_SCALE), rows.matrices[:, 1:, 0].shape
        return cls(
            np.append(share, rng.logistic(share, _SHARE_SCALE, len(rows.vectors) - 1)),
            rng.logistic(share, _SHARE_SCALE, shape),
            rng.logistic(*_STAY, (shape[0], 2)) * [-1, 1],
            rng.logistic(0, _ROW_SCALE, shape),
        )

    def log_density(self) -> float:
        share = self.vectors[0]
        return (
            _log_logistic(share, 0, _SHARE_SCALE)
            + _log_logistic(np.append(self.vectors[1:], self.others), share, _SHARE_SCALE)
            + _log_logistic(self.twins * [-1, 1], *_STAY)
            + _log_logistic(self.difference, 0, _ROW_SCALE)
        )


def _log_split_ratio(target: Target, n: int, draws: SplitDraws) -> float:
    """From n states: 1 of n to split and 1 of n + 1 components, against 1 of 2n ordered pairs."""
    jacobian = target.columns.shape[1] * np.log(SEPARATION)
    return np.log((n + 1) / 2) + jacobian - draws.log_density()


def split(
    target: Target,
    state: State,
    k: int,
    draws: SplitDraws,
    centre: np.ndarray,
    rng: np.random.Generator,
) -> Proposal:
    """Cut state ``k`` in two, which end the list. The first unused component sets them apart."""
    state, n = _to_end(target, state, [k]), state.n
    values, (vectors, matrices) = state.x.copy(), target.rows(state)
    old, new, share = target.columns[n - 1], target.columns[n], expit(draws.vectors[0])
    apart = SEPARATION * (values[new] - centre[new])
    values[old], values[new] = values[old] - share * apart, values[old] + (1 - share) * apart
    half = np.pad(draws.difference, [(0, 0), (0, 1)])[:, None] / 2
    twins = matrices[:, -1:] + half * np.array([[-1], [1]])
    logits = np.hstack([draws.others, draws.twins])
    rows = Rows(
        _cut_last(vectors, draws.vectors), _cut_last(np.hstack([matrices[:, :-1], twins]), logits)
    )
    grown = target.build(_insert(np.array(state.slots), rng), state.choices, values, rows)
    return Proposal(grown, _log_split_ratio(target, n, draws))


def merge(target: Target, state: State, kept: int, lost: int, centre: np.ndarray) -> Proposal:
    """The inverse of ``split``."""
    state, n = _to_end(target, state, [kept, lost]), state.n - 1
    values, rows = state.x.copy(), target.rows(state)
    (vectors, vector_logits), (matrices, logits) = map(_join_last, rows)
    twins = matrices[:, -2:] - matrices[:, -2:, -1:]
    draws = SplitDraws(
        vector_logits, logits[:, :-2], logits[:, -2:], (twins[:, 1] - twins[:, 0])[:, :-1]
    )
    old, new, share = target.columns[n - 1], target.columns[n], expit(vector_logits[0])
    apart = values[new] - values[old]
    values[old], values[new] = values[old] + share * apart, centre[new] + apart / SEPARATION
    rows = Rows(vectors, np.hstack([matrices[:, :-2], twins.mean(axis=1, keepdims=True)]))
    shrunk = target.build(_remove(np.array(state.slots)), state.choices, values, rows)
    return Proposal(shrunk, -_log_split_ratio(target, n, draws))


def _log_birth_density(logits: np.ndarray, own_rows: np.ndarray) -> float:
    return _log_logistic(logits, *_NEWBORN) + _log_logistic(own_rows, -3, 1)


def birth(target: Target, state: State, rng: np.random.Generator) -> Proposal:
    """Switch on the first unused component as it is, with a small share of every row."""
    vectors, matrices = target.rows(state)
    logits = rng.logistic(*_NEWBORN, len(vectors) + len(matrices) * state.n)
    own_rows = rng.logistic(-3, 1, (len(matrices), 1, state.n))
    entering = logits[len(vectors) :].reshape(-1, state.n, 1)
    rows = Rows(
        np.hstack([vectors, logits[: len(vectors), None]]),
        np.hstack([np.dstack([matrices, entering]), np.pad(own_rows, [(0, 0), (0, 0), (0, 1)])]),
    )
    grown = target.build(_insert(np.array(state.slots), rng), state.choices, state.x, rows)
    return Proposal(grown, -_log_birth_density(logits, own_rows))


def death(target: Target, state: State, k: int) -> Proposal:
    """The inverse of ``birth``."""
    state = _to_end(target, state, [k])
    vectors, matrices = target.rows(state)
    logs = np.concatenate([vectors, *matrices[:, :-1]])
    logits = logs[:, -1] - logsumexp(logs[:, :-1], axis=1)
    own_rows = matrices[:, -1, :-1] - matrices[:, -1, -1:]
    rows = Rows(vectors[:, :-1], matrices[:, :-1, :-1])
    shrunk = target.build(_remove(np.array(state.slots)), state.choices, state.x, rows)
    return Proposal(shrunk, _log_birth_density(logits, own_rows))


def decide(target: Target, state: State, proposal: Proposal, rng: np.random.Generator) -> State:
    """Metropolis-Hastings. Returns ``state`` itself on rejection."""
    new = target.evaluate(proposal.state)
    accept = -rng.exponential() < new.log_density - state.log_density + proposal.log_ratio
    return target.sort(new) if accept else state


def split_or_merge(
    target: Target, state: State, centre: np.ndarray, rng: np.random.Generator
) -> State:
    """Only neighbours in size merge, so a split that leaves the twins apart in that order fails."""
    if rng.random() < 0.5:
        if state.n == 1:
            return state
        kept, lost = rng.permutation(2) + rng.integers(state.n - 1)
        return decide(target, state, merge(target, state, kept, lost, centre), rng)
    if state.n == target.max_states:
        return state
    draws = SplitDraws.draw(target.rows(state), rng)
    proposal = split(target, state, int(rng.integers(state.n)), draws, centre, rng)
    new = decide(target, state, proposal, rng)
    ranks = np.flatnonzero(np.isin(new.slots, proposal.state.slots[-2:]))
    return new if new is state or ranks[1] - ranks[0] == 1 else state


def birth_or_death(target: Target, state: State, rng: np.random.Generator) -> State:
    if rng.random() < 0.5:
        if state.n == 1:
            return state
        return decide(target, state, death(target, state, int(rng.integers(state.n))), rng)
    return (
        state
        if state.n == target.max_states
        else decide(target, state, birth(target, state, rng), rng)
    )


def choose_or_relabel(
    target: Target, state: State, chance: Callable[[State], float], rng: np.random.Generator
) -> State:
    """Change one discrete value in use, or give the states other components, if priors differ.

    ``chance`` is the probability that the move is tried from a sorted state.
    """
    if rng.random() >= chance(state):
        return state
    entries = np.setdiff1d(np.arange(len(target.options)), target.choice_columns[state.n :])
    index = int(rng.integers(len(entries) + 1))
    if index < len(entries):
        entry, options = entries[index], target.options[entries[index]]
        new = chosen(
            state, entry, (state.choices[entry] + rng.integers(1, max(options, 2))) % options
        )
    elif target.block.hdp:
        new = replace(state, slots=tuple(rng.permutation(state.n).tolist()))
    else:
        return state
    if not (new := target.sort(target.evaluate(new))).values:
        return state
    return decide(target, state, Proposal(new, np.log(chance(new) / chance(state))), rng)
