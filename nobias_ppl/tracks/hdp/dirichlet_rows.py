"""The sticky HDP's probability vectors as rows of log-ratios, with their prior and its gradient.

Row 0 is the state weights β ~ Dirichlet(γ / K). Every other row is Dirichlet(α β + κ δ), where δ
marks the row's own state, or nothing for a row of initial probabilities. ``owns`` gives each row's
own state or -1, and ``hyper`` is (rows, 2) of (γ or α, κ).
"""

import math

import numpy as np

from nobias_ppl.inference.jit import inner, kernel


@inner
def _digamma(x: float) -> float:
    shift = 0.0
    while x < 10:
        shift -= 1 / x
        x += 1
    inverse = 1 / (x * x)
    return shift + np.log(x) - 0.5 / x - inverse * (1 / 12 - inverse * (1 / 120 - inverse / 252))


@kernel
def log_probabilities(ratios: np.ndarray, owns: np.ndarray, states: int) -> np.ndarray:
    """(rows, states) from each entry's log-ratio to the row's own state, or else to state 0."""
    logs = np.zeros((len(owns), states))
    position = 0
    for row in range(len(owns)):
        top = total = 0.0
        for k in range(states):
            if k != max(owns[row], 0):
                logs[row, k] = ratios[position]
                top = max(top, ratios[position])
                position += 1
        for k in range(states):
            total += np.exp(logs[row, k] - top)
        for k in range(states):
            logs[row, k] -= top + np.log(total)
    return logs


@kernel
def log_prior(
    logs: np.ndarray, owns: np.ndarray, hyper: np.ndarray, on_logs: np.ndarray
) -> tuple[float, np.ndarray]:
    """The log density of the log-ratios, and its gradient for ``hyper``.

    Its gradient for ``logs`` is added to ``on_logs``.
    """
    rows, states = logs.shape
    density, on_hyper = 0.0, np.zeros(hyper.shape)
    for row in range(rows):
        own, scale, extra = owns[row], hyper[row, 0], hyper[row, 1]
        if not (0 < scale < np.inf and 0 <= extra < np.inf):
            return -np.inf, on_hyper
        density += math.lgamma(scale + extra)
        on_total = _digamma(scale + extra)
        for k in range(states):
            base = np.exp(logs[0, k]) if row else 1 / states
            concentration = scale * base + extra * (k == own)
            # The exponent has no "- 1": the Jacobian of the log-ratios supplies it.
            density += concentration * logs[row, k] - math.lgamma(concentration)
            on_logs[row, k] += concentration
            on_concentration = on_total + logs[row, k] - _digamma(concentration)
            on_hyper[row, 0] += on_concentration * base
            on_hyper[row, 1] += on_concentration * (k == own)
            if row:
                on_logs[0, k] += on_concentration * scale * base
    return density, on_hyper


@kernel
def on_ratios(logs: np.ndarray, owns: np.ndarray, on_logs: np.ndarray) -> np.ndarray:
    """From a gradient for the log-probabilities to that for the log-ratios."""
    rows, states = logs.shape
    position, gradient = 0, np.empty(rows * (states - 1))
    for row in range(rows):
        total = 0.0
        for k in range(states):
            total += on_logs[row, k]
        for k in range(states):
            if k != max(owns[row], 0):
                gradient[position] = on_logs[row, k] - total * np.exp(logs[row, k])
                position += 1
    return gradient
