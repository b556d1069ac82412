"""The sticky HDP's conditionals given transition counts (steps 3 to 5; samplers/hdp_hmm.md).

``counts`` and ``rows`` are (states + 1, states). The last row is for first steps: it is not sticky.
"""

import math
from typing import NamedTuple

import numpy as np

from nobias_ppl.inference.jit import inner, kernel


class Concentrations(NamedTuple):
    weights: float  # γ
    initial: float  # α of the first steps
    transition: float  # α
    stickiness: np.ndarray  # κ of each state


@inner
def prior_count(weights: np.ndarray, hyper: Concentrations, j: int, k: int) -> float:
    """α βₖ + κ δⱼₖ, the Dirichlet parameter of entry ``k`` in row ``j``."""
    scale = hyper.initial if j == len(weights) else hyper.transition
    return max(scale * weights[k] + (hyper.stickiness[k] if j == k else 0.0), 1e-300)


@inner
def prior_total(hyper: Concentrations, j: int) -> float:
    """The sum of the Dirichlet parameters of row ``j``."""
    first = j == len(hyper.stickiness)
    return hyper.initial if first else hyper.transition + hyper.stickiness[j]


@inner
def _count_tables(rng: np.random.Generator, customers: int, concentration: float) -> int:
    """Step 3a: customer n opens a table with probability c / (n + c), counting n from 0.

    Those probabilities fall, so the loop skips ahead at the current one and thins what it hits.
    """
    tables = seated = min(customers, 1)
    while seated < customers:
        bound = concentration / (seated + concentration)
        wait = rng.standard_exponential() / -np.log1p(-bound)
        if not wait < customers - seated:
            break
        seated += int(wait)
        tables += rng.random() * bound < concentration / (seated + concentration)
        seated += 1
    return tables


@kernel
def draw_tables(
    rng: np.random.Generator, counts: np.ndarray, weights: np.ndarray, hyper: Concentrations
) -> tuple[np.ndarray, np.ndarray]:
    """Step 3: the tables that β served, m̄, and each state's overrides, which κ served."""
    tables, overrides = np.zeros(counts.shape), np.zeros(len(weights))
    for j in range(len(counts)):
        for k in range(len(weights)):
            concentration = prior_count(weights, hyper, j, k)
            tables[j, k] = _count_tables(rng, int(counts[j, k]), concentration)
            for _ in range(int(tables[j, k]) if j == k else 0):
                if rng.random() * concentration < hyper.stickiness[k]:
                    tables[j, k] -= 1
                    overrides[k] += 1
    return tables, overrides


@inner
def _dirichlet(rng: np.random.Generator, values: np.ndarray) -> None:
    """Replace concentrations by a draw, in logarithms so that tiny ones give zeros and not NaN."""
    top, total = -np.inf, 0.0
    for k in range(len(values)):
        values[k] = (
            np.log(rng.standard_gamma(values[k] + 1)) - rng.standard_exponential() / values[k]
        )
        top = max(top, values[k])
    for k in range(len(values)):
        values[k] = np.exp(values[k] - top)
        total += values[k]
    for k in range(len(values)):
        values[k] /= total


@kernel
def draw_weights(
    rng: np.random.Generator, tables: np.ndarray, hyper: Concentrations, weights: np.ndarray
) -> None:
    """Step 4, in place: β."""
    states = len(weights)
    for k in range(states):
        weights[k] = hyper.weights / states
        for j in range(states + 1):
            weights[k] += tables[j, k]
    _dirichlet(rng, weights)


@kernel
def draw_rows(
    rng: np.random.Generator,
    counts: np.ndarray,
    hyper: Concentrations,
    which: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Step 5, in place: π₀ and the rows ``which`` of π."""
    states = len(weights)
    for index in range(len(which) + 1):
        j = which[index] if index < len(which) else states
        for k in range(states):
            rows[j, k] = prior_count(weights, hyper, j, k) + counts[j, k]
        _dirichlet(rng, rows[j])


@inner
def _log_row_totals(counts: np.ndarray, hyper: Concentrations) -> float:
    result = 0.0
    for j in range(len(counts)):
        total = prior_total(hyper, j)
        result += math.lgamma(total) - math.lgamma(total + counts[j].sum())
    return result


@kernel
def log_counts(counts: np.ndarray, weights: np.ndarray, hyper: Concentrations) -> float:
    """log P(labels | β, α, κ), with π integrated out."""
    result = _log_row_totals(counts, hyper)
    for j in range(len(counts)):
        for k in range(len(weights)):
            if counts[j, k]:
                prior = prior_count(weights, hyper, j, k)
                result += math.lgamma(prior + counts[j, k]) - math.lgamma(prior)
    return result


@kernel
def log_tables(
    counts: np.ndarray, tables: np.ndarray, overrides: np.ndarray, hyper: Concentrations
) -> float:
    """log P(labels, tables | γ, α, κ) up to a constant, with β and π integrated out."""
    states, every, first = tables.shape[1], tables.sum(), tables[-1].sum()
    result = _log_row_totals(counts, hyper)
    result += first * np.log(hyper.initial) + (every - first) * np.log(hyper.transition)
    result += math.lgamma(hyper.weights) - math.lgamma(hyper.weights + every)
    for k in range(states):
        result += overrides[k] * np.log(hyper.stickiness[k]) if overrides[k] else 0.0
        served = 0.0
        for j in range(states + 1):
            served += tables[j, k]
        result += math.lgamma(hyper.weights / states + served) - math.lgamma(hyper.weights / states)
    return result
