"""The camera model's likelihood: blur, noise, gaps and wrong links, with the labels summed out."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.logprob.abstract import _logprob
from pytensor.gradient import DisconnectedType

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.ops import KernelOp, as_float
from nobias_ppl.tracks.camera.kernels.moments import Camera
from nobias_ppl.tracks.camera.kernels.packed_links import PackedCamera
from nobias_ppl.tracks.camera.kernels.reference_filter import run_filter
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.hdp.track_likelihood import TrackLikelihood, TrackRV
from nobias_ppl.tracks.links import Links

_N_DATA = 5
"""The arguments of ``PackedCamera``, which come first in the Ops' inputs."""


def in_use(n_states: Any, *parameters: Any) -> Camera:
    """The first ``n_states`` components of a model's full-length parameters."""
    initial, transition, variance, correlation, *scalars = parameters
    used = slice(int(n_states))
    arrays = initial[used], transition[used, used], variance[used], correlation[used]
    return Camera._make([*(np.array(x, float, order="C") for x in arrays), *map(float, scalars)])


class _CameraOp(KernelOp):
    _last: tuple[list[np.ndarray], PackedCamera] | None = None

    def packed(self, data: tuple[np.ndarray, ...]) -> PackedCamera:
        """Packing costs several passes of the filter, and the data seldom change."""
        if self._last is None or not all(map(np.array_equal, data, self._last[0])):
            self._last = [np.array(array) for array in data], PackedCamera(*data)  # type: ignore[arg-type]
        return self._last[1]


class CameraLogLikelihood(_CameraOp):
    """Data, ``n_states`` and the fields of ``Camera`` in, each piece's log-likelihood out."""

    def output_ndims(self, inputs: list[Any]) -> list[int]:
        return [1]

    def compute(self, *inputs: Any) -> list[Any]:
        return [self.packed(inputs[:_N_DATA]).by_piece(in_use(*inputs[_N_DATA:]))]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[index > _N_DATA] for index in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        gradients = CameraGradient()(*inputs, *cotangents)
        shaped = map(pt.specify_shape, gradients, (x.type.shape for x in inputs[_N_DATA + 1 :]))
        return [*(DisconnectedType()() for _ in range(_N_DATA + 1)), *shaped]


class CameraGradient(_CameraOp):
    """The same inputs and a weight for each piece in, the gradient for each parameter out."""

    def output_ndims(self, inputs: list[Any]) -> list[int]:
        return [parameter.ndim for parameter in inputs[_N_DATA + 1 : -1]]

    def compute(self, *inputs: Any) -> list[Any]:
        camera = in_use(*inputs[_N_DATA:-1])
        found = self.packed(inputs[:_N_DATA]).with_gradient(camera, inputs[-1])[1]
        found = found._replace(
            initial=found.initial / np.maximum(camera.initial, 1e-300),
            transition=found.transition / np.maximum(camera.transition, 1e-300),
        )
        gradients = [np.zeros(np.shape(parameter)) for parameter in inputs[_N_DATA + 1 : -1]]
        for whole, part in zip(gradients, found, strict=True):
            whole[tuple(map(slice, np.asarray(part).shape))] = part
        return gradients


class CameraTracksRV(TrackRV):
    name = "camera_tracks"
    signature = "(),(k),(k,k),(k,d),(k),(),(),(),(),()->(n,d)"
    _print_name = ("CameraTracks", "\\operatorname{CameraTracks}")

    def rng_fn(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        links, camera = self.links, in_use(*parameters[:-1])
        return run_filter(camera, links.floor, links.starts, links.span, links.noise, rng)[0]


@_logprob.register(CameraTracksRV)
def _camera_logp(
    op: CameraTracksRV, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any
) -> Any:
    links, camera = op.links, Camera(*inputs[1:])
    layout = [
        pytensor.shared(x) for x in (links.starts, links.span, links.noise, np.array(links.floor))
    ]
    return check_parameters(
        op.by_track(CameraLogLikelihood()(*values, *layout, *inputs)),
        camera.variance >= 0,
        *((x >= 0) & (x <= 1) for x in (camera.exposure, camera.switch_time, camera.wrong_share)),
    )


class CameraTracks(TrackLikelihood):
    """Tracks as a camera records them. Its ``logp`` has one term for each track with a link.

    Write ``CameraTracks(name, tracks, initial=..., ...)``: the tracks are observed.

    Args:
        initial: an ``InitialStates`` variable.
        transition: a ``StickyTransitions`` variable.
        D: (components,) or (components, dims) in µm²/s.
        localization_error: in µm. With per-point errors, that of the median point.
        exposure: in seconds, at most the frame interval.
        switch_time: the share of a switching step that the old state holds. 1 is a switch on the
            frame's boundary.
        correlation: (components,) how far neighbouring steps depart from Brownian motion. Positive
            is persistent.
        outlier_share: the probability that a link is wrong.
        outlier_scale: the standard deviation of a wrong link along each axis, in µm.
    """

    rv_type = CameraTracksRV
    max_span = 11
    max_length = 128

    @classmethod
    def dist(
        cls,
        tracks: Tracks | Links,
        *,
        initial: Any,
        transition: Any,
        D: Any,
        localization_error: Any,
        exposure: Any,
        switch_time: Any = 0.5,
        correlation: Any = 0.0,
        outlier_share: Any = 0.0,
        outlier_scale: Any = 1.0,
        **kwargs: Any,
    ) -> Any:
        links = cls.links_of(tracks)
        initial, transition, D = as_float(initial), as_float(transition), as_float(D)
        length = initial.type.shape[0]
        if length is None or D.ndim not in (1, 2):
            raise UnsupportedModelError("D must be (components,) or (components, dims).")
        is_ours = getattr(getattr(initial.owner, "op", None), "name", "") == "initial_states"
        n_states = initial.owner.inputs[3] if is_ours else pt.as_tensor(length)
        interval = pytensor.shared(np.array(links.tracks.frame_interval))
        variance = 2 * interval * (D if D.ndim == 2 else D[:, None])
        parameters = Camera(
            initial,
            transition,
            variance * np.ones((length, links.tracks.dims)),
            as_float(correlation) * np.ones(length),
            as_float(localization_error),
            as_float(exposure) / interval,
            *map(as_float, (switch_time, outlier_share, outlier_scale)),
        )
        return cls.draw_on(links, [n_states, *parameters], **kwargs)
