"""The distribution of the bound tracks' spans."""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType

from nobias_ppl.inference.ops import KernelOp, NumpyRV, as_float
from nobias_ppl.inference.pymc_internals import register_logp, register_support_point
from nobias_ppl.tracks.residence.kernels.survival import Tally, log_likelihoods
from nobias_ppl.tracks.residence.spans import SpanSimulator, tally_spans
from nobias_ppl.tracks.residence.stays import Stays


class SpansRV(NumpyRV):
    """(tracks,) spans, given when the tracks of the op's ``stays`` start."""

    name = "spans"
    signature = "(c),(c,p)->(t)"
    dtype = "int64"
    step_method = "nobias_ppl.tracks.residence.sampler.step:ResidenceStep"
    _print_name = ("Spans", "\\operatorname{Spans}")
    __props__ = (*NumpyRV.__props__, "stays")

    def __init__(self, stays: Stays, **props: Any) -> None:
        super().__init__(**props)
        self.stays = stays

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> Any:
        return [pt.as_tensor(len(self.stays.tracks)).astype("int64")]

    @cached_property
    def simulate(self) -> SpanSimulator:
        return SpanSimulator(self.stays)

    def rng_fn(self, rng: Any, n_classes: Any, parameters: Any, size: Any) -> np.ndarray:
        return self.simulate(n_classes, parameters, rng)


class _LogLikelihoods(KernelOp):
    __props__ = ("stays",)

    def __init__(self, stays: Stays) -> None:
        self.stays = stays
        self._last: tuple[np.ndarray, Tally] | None = None

    def output_ndims(self, inputs: list[Any]) -> list[int]:
        return [1, 2]

    def compute(self, *inputs: Any) -> list[Any]:
        spans, n_classes, parameters = inputs
        if self._last is None or not np.array_equal(spans, self._last[0]):
            self._last = spans.copy(), tally_spans(self.stays, spans)
        arrays = np.array(n_classes, np.int64), np.array(parameters, order="C")
        return list(log_likelihoods(self._last[1], *arrays))

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[False, False], [False, False], [True, False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        gradient = pt.specify_shape(cotangents[0][:, None] * outputs[1], inputs[2].type.shape)
        return [DisconnectedType()(), DisconnectedType()(), gradient]


@register_logp(SpansRV)
def _logp(op: SpansRV, values: Any, rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    """A term for each cell."""
    return _LogLikelihoods(op.stays)(values[0], *parameters)[0]


@register_support_point(SpansRV)
def _support_point(op: SpansRV, *_: Any) -> Any:
    return pt.as_tensor(op.stays.tracks["span"].to_numpy())


def observe_spans(
    stays: Stays,
    *,
    n_classes: Any,
    log_time: Any,
    log_weight: Any,
    log_bleaching: Any,
    bleaching_cv: Any,
    earlier_light: Any,
) -> Any:
    """Add the likelihood to the current model, given each cell's own parameters.

    Args:
        n_classes: (cells,) the slots in use, or 0 for molecules that never leave.
        log_time, log_weight: (cells, slots) of the residence time, and of a weight that is in
            proportion to the share of the binding events.
        log_bleaching: (cells,) of the mean hazard a frame.
        bleaching_cv: its coefficient of variation between molecules.
        earlier_light: the light before the first frame, as a share of that during the movie.
    """
    interval, missing, reach = (
        pm.Data(name, stays.cells[name].to_numpy(float), dims="cell", shape=(len(stays.cells),))[
            :, None
        ]
        for name in ("frame_interval", "missing", "reach")
    )
    log_leaving, log_bleaching = pt.log(interval) - log_time, log_bleaching[:, None]
    leaving, bleaching = pt.exp(log_leaving), pt.exp(log_bleaching)
    # A stay shows only if it includes a frame.
    filmed = log_weight + pt.log(-pt.expm1(-leaving)) - log_leaving
    # The first frame holds all that came earlier, and has neither left nor bleached.
    at_first = filmed - pt.log(-pt.expm1(-leaving - as_float(earlier_light) * bleaching))
    # Later, a track starts where a molecule is first found, or found again beyond a link's reach.
    loss = -pt.expm1(-leaving - bleaching)
    beyond = missing**reach * pt.exp(-reach * (leaving + bleaching))
    later = filmed + pt.log((1 - beyond) / (1 - missing * (1 - loss)) + beyond / loss)
    log_variance = 2 * pt.log(as_float(bleaching_cv)) + pt.zeros_like(log_bleaching)
    parameters = pt.concatenate([log_leaving, at_first, later, log_bleaching, log_variance], axis=1)

    rng = pt.random.shared_rng(seed=None)
    spans = SpansRV(stays)(n_classes, parameters, rng=rng, return_next_rng=True)[1]
    observed = stays.tracks["span"].to_numpy()
    return pm.modelcontext(None).register_rv(spans, "spans", observed=observed)
