"""Likelihoods of steps under a hidden Markov model, with the labels summed out."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import graph_replace

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.ops import KernelOp, as_float
from nobias_ppl.inference.pymc_internals import register_logp
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.likelihood import TrackLikelihood, TrackRV
from nobias_ppl.tracks.links import Links
from nobias_ppl.tracks.paper.emission_priors import log_determinant
from nobias_ppl.tracks.paper.kernels import hmm_reference

_STEP = "nobias_ppl.tracks.paper.sampler.step:HDPHMMStep"


def _filter(
    table: Any, initial: Any, transition: Any, starts: Any
) -> tuple[np.ndarray, np.ndarray]:
    filtered, initial, transition = (
        np.array(x, float, order="C") for x in (table, initial, transition)
    )
    return filtered, hmm_reference.log_likelihoods(filtered, np.array(starts), initial, transition)


class HMMLogLikelihood(KernelOp):
    """(steps, states) log emissions, π₀, π and starts in, each piece's log-likelihood out."""

    def output_ndims(self, inputs: list[Any]) -> list[int]:
        return [1]

    def compute(self, *inputs: Any) -> list[Any]:
        return [_filter(*inputs)[1]]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True], [True], [True], [False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        gradients = HMMGradient()(*inputs, *cotangents)
        return [
            *map(pt.specify_shape, gradients, (x.type.shape for x in inputs)),
            DisconnectedType()(),
        ]


class HMMGradient(KernelOp):
    """Fisher's identity: the gradient is that of the complete likelihood, averaged over labels."""

    def output_ndims(self, inputs: list[Any]) -> list[int]:
        return [2, 1, 2]

    def compute(self, *inputs: Any) -> list[Any]:
        _, initial, transition, starts, weights = (np.array(x, order="C") for x in inputs)
        smoothed = _filter(*inputs[:4])[0]
        counts = hmm_reference.smooth(smoothed, starts, transition, weights.astype(float))
        return [
            smoothed,
            counts[-1] / np.maximum(initial, 1e-300),
            counts[:-1] / np.maximum(transition, 1e-300),
        ]


def _by_track(op: TrackRV, table: Any, initial: Any, transition: Any) -> Any:
    return op.by_track(
        HMMLogLikelihood()(table, initial, transition, pytensor.shared(op.links.starts))
    )


def _chain(initial: Any, transition: Any) -> tuple[Any, Any]:
    """π₀ and π as tensors that know the number of components."""
    initial, transition = as_float(initial), as_float(transition)
    if (initial.ndim, transition.ndim) != (1, 2):
        raise UnsupportedModelError(
            "initial must be (components,) and transition (components, components). For "
            "transitions that differ from point to point, use nb.CameraTracks."
        )
    length = initial.type.shape[0] or int(initial.shape[0].eval(mode="FAST_COMPILE"))
    if any(n not in (None, length) for n in transition.type.shape):
        raise UnsupportedModelError(f"transition must be {length} × {length}, to match initial.")
    sized = ((initial, (length,)), (transition, (length, length)))
    initial, transition = (x if x.type.shape == n else pt.specify_shape(x, n) for x, n in sized)
    return initial, transition


def draw_path(
    rng: np.random.Generator, starts: np.ndarray, initial: np.ndarray, transition: np.ndarray
) -> np.ndarray:
    """(steps,) labels from the prior."""
    labels, lengths = np.empty(starts[-1], int), np.diff(starts)
    for time in range(lengths.max()):
        steps = starts[:-1][lengths > time] + time
        cumulative = (transition[labels[steps - 1]] if time else initial[None]).cumsum(axis=1)
        labels[steps] = (cumulative <= rng.random((len(steps), 1)) * cumulative[:, -1:]).sum(axis=1)
    return labels


class GaussianStepsRV(TrackRV):
    name = "gaussian_steps"
    step_method = _STEP
    signature = "(k),(k,k),(k,d),(k,d,d)->(n,d)"
    _print_name = ("GaussianSteps", "\\operatorname{GaussianSteps}")

    def rng_fn(
        self, rng: Any, initial: Any, transition: Any, mean: Any, covariance: Any, size: Any
    ) -> Any:
        labels = draw_path(rng, self.links.starts, initial, transition)
        normal = rng.normal(size=self.links.displacement.shape)
        return mean[labels] + np.einsum(
            "nab,nb->na", np.linalg.cholesky(covariance)[labels], normal
        )


@register_logp(GaussianStepsRV)
def _gaussian_logp(
    op: GaussianStepsRV, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any
) -> Any:
    [steps], (initial, transition, mean, covariance) = values, inputs
    dims, precision = op.links.tracks.dims, pt.linalg.inv(covariance)
    residual = [steps[:, a, None] - mean[:, a] for a in range(dims)]
    square = sum(
        residual[a] * precision[:, a, b] * residual[b] for a in range(dims) for b in range(dims)
    )
    table = -(square + log_determinant(covariance) + dims * np.log(2 * np.pi)) / 2
    return _by_track(op, table, initial, transition)


class GaussianSteps(TrackLikelihood):
    """The paper's likelihood: each one-frame step is normal, given its state.

    Write ``GaussianSteps(name, tracks, initial=..., ...)``: the tracks are observed, and cut at
    gaps. Its ``logp`` has one term for each track with a step.

    Args:
        initial: (components,) an ``InitialStates`` variable, or any probabilities.
        transition: (components, components) a ``StickyTransitions`` variable, or any expression
            whose rows sum to 1.
        covariance: (components, dims, dims) in µm², or (components,) for a variance on each axis.
        mean: (components, dims) in µm. The default is no drift.
    """

    rv_type = GaussianStepsRV

    @classmethod
    def dist(
        cls,
        tracks: Tracks | Links,
        *,
        initial: Any,
        transition: Any,
        covariance: Any,
        mean: Any = None,
        **kwargs: Any,
    ) -> Any:
        links, covariance = cls.links_of(tracks), as_float(covariance)
        initial, transition = _chain(initial, transition)
        if covariance.ndim == 1:
            covariance = covariance[:, None, None] * np.eye(links.tracks.dims)
        mean = np.zeros((initial.type.shape[0], links.tracks.dims)) if mean is None else mean
        return cls.draw_on(links, [initial, transition, as_float(mean), covariance], **kwargs)


class CustomStepsRV(TrackRV):
    name = "custom_steps"
    step_method = _STEP
    signature = "(k),(k,k),(n,k),(k,d),(n,d)->(n,d)"
    _print_name = ("CustomSteps", "\\operatorname{CustomSteps}")

    def rng_fn(self, rng: Any, *parameters: Any) -> Any:
        raise UnsupportedModelError(
            "nb.CustomSteps knows its emissions' density, but not how to draw from it. "
            "Leave it out with var_names, or simulate from the other variables' draws."
        )


def table_at(table: Any, steps: Any, observed: Any) -> Any:
    """The log emissions, which were written for ``steps``, of the displacements ``observed``."""
    return graph_replace(table, {steps: as_float(observed)}, strict=False)


@register_logp(CustomStepsRV)
def _custom_logp(
    op: CustomStepsRV, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any
) -> Any:
    initial, transition, table, _D, steps = inputs
    return _by_track(op, table_at(table, steps, values[0]), initial, transition)


class CustomSteps(TrackLikelihood):
    """A hidden Markov model of one-frame steps with your own emissions.

    Args:
        initial: (components,) an ``InitialStates`` variable, or any probabilities.
        transition: (components, components) a ``StickyTransitions`` variable, or any expression
            whose rows sum to 1.
        log_emission: a function from the (steps, dims) displacements in µm, as a tensor, to their
            (steps, components) log densities.
        D: (components,) or (components, dims) in µm²/s, by which states are sorted and reported.
    """

    rv_type = CustomStepsRV

    @classmethod
    def dist(
        cls,
        tracks: Tracks | Links,
        *,
        initial: Any,
        transition: Any,
        log_emission: Any,
        D: Any,
        **kwargs: Any,
    ) -> Any:
        links, D = cls.links_of(tracks), as_float(D)
        steps = pytensor.shared(links.displacement, shape=(None, links.tracks.dims))
        table = as_float(log_emission(steps))
        if table.ndim != 2:
            raise UnsupportedModelError(
                "log_emission must return (steps, components) log densities."
            )
        D = (D if D.ndim == 2 else D[:, None]) * np.ones(links.tracks.dims)
        return cls.draw_on(links, [*_chain(initial, transition), table, D, steps], **kwargs)
