"""The camera model's likelihood as a PyMC distribution, with the labels summed out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.gradient import DisconnectedType
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorLike, TensorVariable

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.ops import KernelOp, as_float
from nobias_ppl.inference.pymc_internals import register_logp
from nobias_ppl.tracks.camera.kernels.memory_modes import NODES
from nobias_ppl.tracks.camera.kernels.packed_links import PackedCamera, Value
from nobias_ppl.tracks.camera.parameters import PARAMETERS, Layout, layout
from nobias_ppl.tracks.camera.track_ends import TrackEnds
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.hdp.block import is_a, parameters
from nobias_ppl.tracks.hdp.distributions import InitialStatesRV, StateWeightsRV, StickyTransitionsRV
from nobias_ppl.tracks.likelihood import TrackLikelihood, TrackRV
from nobias_ppl.tracks.links import Links
from nobias_ppl.tracks.motion import CUSTOM, LONGEST_LAG, reported_lags

_LEAST_CHANCE, _ROUNDING = 1e-12, 1e-6
ROW_TOLERANCE = 1e-5
"""How far from 1 the sum of a row of probabilities may be."""
_SAME_NOISE = 0.01
"""If the relative noise along y is this close to that along x, on average, one filter does both."""


@dataclass(frozen=True, eq=False)
class Setup:
    """What a likelihood knows before any parameter has a value."""

    links: Links
    layout: Layout
    groups: tuple[int, ...]
    ends: TrackEnds | None
    by_link: bool

    @classmethod
    def of(
        cls, links: Links, places: Layout, by_axis: bool, ends: TrackEnds | None, by_link: bool
    ) -> "Setup":
        """x and y share a filter, unless D is ``by_axis`` or their noise differs."""
        noise, dims = links.noise, places.dims
        apart = dims == 1 or by_axis or abs(noise[..., 0] - noise[..., 1]).mean() > _SAME_NOISE
        return cls(links, places, (1,) * dims if apart else (2, 1)[: dims - 1], ends, by_link)

    def pack(self, displacement: np.ndarray, pieces: np.ndarray | None = None) -> PackedCamera:
        nodes = self.layout.nodes
        return PackedCamera(self.links, displacement, self.groups, nodes, self.ends, pieces)

    @cached_property
    def packed(self) -> PackedCamera:
        return self.pack(self.links.displacement)

    def observing(self, displacement: np.ndarray) -> PackedCamera:
        same = np.array_equal(displacement, self.links.displacement)
        return self.packed if same else self.pack(displacement)

    def in_use(self, n_states: Any, vector: np.ndarray, factors: np.ndarray) -> Value:
        """The first ``n_states`` components of the model's full-length parameters."""
        n = int(n_states)
        chosen = vector[self.layout.select(tuple(range(n)))]
        return Value(n, chosen, factors[:, :n, :n] if self.by_link else None)


class _CameraOp(KernelOp):
    __props__ = ("setup",)

    def __init__(self, setup: Setup) -> None:
        self.setup = setup


class CameraLogLikelihood(_CameraOp):
    """Displacements, the count, the parameters and link factors in; a term for each piece out."""

    def output_ndims(self, inputs: list[Any]) -> list[int]:
        return [1]

    def compute(self, *inputs: Any) -> list[Any]:
        return [self.setup.observing(inputs[0]).by_piece(self.setup.in_use(*inputs[1:]))]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[False], [False], [True], [True]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        gradients = CameraGradient(self.setup)(*inputs, *cotangents)
        shaped = map(pt.specify_shape, gradients, (x.type.shape for x in inputs[2:]))
        return [DisconnectedType()(), DisconnectedType()(), *shaped]


class CameraGradient(_CameraOp):
    """The same inputs and a weight for each piece in, the two gradients out."""

    def output_ndims(self, inputs: list[Any]) -> list[int]:
        return [1, 3]

    def compute(self, *inputs: Any) -> list[Any]:
        displacement, n_states, vector, factors, weights = inputs
        value = self.setup.in_use(n_states, vector, factors)
        found = self.setup.observing(displacement).weighted_gradient(value, weights)
        on_vector, on_factors = np.zeros(vector.shape), np.zeros(factors.shape)
        on_vector[self.setup.layout.select(tuple(range(value.states)))] = found.vector
        if found.factors is not None:
            on_factors[:, : value.states, : value.states] = found.factors
        return [on_vector, on_factors]


class CameraTracksRV(TrackRV):
    name = "camera_tracks"
    signature = "(),(p),(m,k,k)->(n,d)"
    _print_name = ("CameraTracks", "\\operatorname{CameraTracks}")
    __props__ = (*TrackRV.__props__, "setup")
    step_method = "nobias_ppl.tracks.camera.sampler.step:CameraStep"

    def __init__(self, links: Links, setup: Setup, **props: Any) -> None:
        super().__init__(links, **props)
        self.setup = setup

    def rng_fn(self, rng: np.random.Generator, *parameters: Any) -> np.ndarray:
        return self.setup.packed.simulate(self.setup.in_use(*parameters[:-1]), rng)


@register_logp(CameraTracksRV)
def _camera_logp(
    op: CameraTracksRV, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any
) -> Any:
    (n_states, vector, _factors), places = inputs, op.setup.layout
    count = pt.clip(n_states, 1, places.slots)
    used = pt.arange(places.slots) < count
    rows = vector[np.vstack([places.places["initial"], places.places["transition"]])]
    whole = pt.abs((rows * used).sum(axis=1) - 1) < ROW_TOLERANCE
    return check_parameters(
        op.by_track(CameraLogLikelihood(op.setup)(*values, count, *inputs[1:])),
        pt.all((vector >= places.low) & (vector <= places.high)),
        vector[int(places.places["exposure"])] <= op.links.tracks.frame_interval * (1 + 1e-6),
        whole[0] & pt.all(whole[1:] | ~used),
        msg="parameters within their ranges, and rows of initial and transition that sum to 1",
    )


class CameraTracks(TrackLikelihood):
    """Tracks as a camera records them. Its ``logp`` has one term for each track with a link.

    Write ``CameraTracks(name, tracks, initial=..., ...)``: the tracks are observed. Lengths are in
    µm and times in seconds. Every argument may be a constant or an expression.

    Args:
        initial: (components,) the state in which a track starts, or (tracks, components).
        transition: (components, components) the state one frame later, or (points, components,
            components), where a point's matrix governs a switch between its frame and the next.
            A switch during a track's first exposure follows the mean of those matrices.
        D: (components,) or (components, dims).
        msd: instead of ``D``, a function from a vector of lags to the (components, lags) mean
            squared displacement along one axis.
        kind: (components,) each one's place in ``MOTIONS``. The default is Brownian.
        exponent, radius, speed: (components,) read by the fractional, confined and directed kinds.
        spread: (components,) the standard deviation of log D between molecules.
        exponent_spread: (components,) the same for the exponent.
        speed_spread: how much the speed differs between runs, relative to it. By default a run's
            velocity is normal.
        localization_error: one number, or one for each component. With per-point errors, that of
            the median point.
        localization_error_z: the same along z, if it differs.
        error_spread: the standard deviation of the log localization error between spots.
        error_persistence: the correlation of that logarithm from one point to the next.
        dimming: how much noisier short tracks are. The error has the factor exp(dimming / steps).
        exposure: at most the frame interval.
        on_boundary: 1 if states switch only as an exposure starts, as in some simulations.
        outlier_share: the probability that a link joins two molecules. In a slab, it is the mean.
        clutter_share: the share of new spots that last one frame, so that any link from one is
            wrong. It needs a ``bleaching_rate``.
        crowding: the odds of a wrong link go as this power of the number of spots in nearby frames.
        stray_share: the probability that a point is a stray spot, beside the molecule.
        outlier_scale: the standard deviation of either's link along each axis.
        search_radius: the longest step of one frame that the tracker links.
        bleaching_rate: losses a second. If it is given, the ends of tracks are observed too.
        early_loss: how much sooner new tracks end. The odds have the factor exp(it / steps so far).
        focal_depth: the thickness of the slab in which molecules are seen, or 0 for no slab.
    """

    rv_type = CameraTracksRV
    max_span = 11

    @classmethod
    def links_of(cls, tracks: Tracks | Links) -> Links:
        """The displacements that this likelihood observes, in its order."""
        if isinstance(tracks, Links):
            return tracks
        # A few long tracks are cut, so that they fill the lanes.
        longest = int(np.clip(len(tracks.links) // 48, 128, 512))
        return Links.from_tracks(tracks, cls.max_span, longest)

    @classmethod
    def dist(
        cls,
        tracks: Tracks | Links,
        *,
        initial: TensorLike,
        transition: TensorLike,
        localization_error: TensorLike,
        exposure: TensorLike,
        D: TensorLike | None = None,
        msd: Callable[[TensorVariable], TensorVariable] | None = None,
        localization_error_z: TensorLike | None = None,
        **others: Any,
    ) -> TensorVariable:
        links, given = cls.links_of(tracks), others.keys() & PARAMETERS.keys()
        named = {name: as_float(x) for name in given if (x := others.pop(name)) is not None}
        if unknown := others.keys() - {"size", "shape"}:
            raise UnsupportedModelError(
                f"CameraTracks has no argument {min(unknown)!r}. See help(nb.CameraTracks), and "
                "the changelog for what replaced it."
            )
        n_states, named["initial"], named["transition"], factors = _switching(
            links, as_float(initial), as_float(transition)
        )
        length, dims = named["initial"].type.shape[0], links.tracks.dims
        named["exposure"] = as_float(exposure)
        named |= _motion(links.tracks.frame_interval, named, D, msd)
        by_axis = named["D"].type.shape[1] != 1
        errors = [as_float(localization_error)] * dims
        if dims == 3 and localization_error_z is not None:
            errors[2] = as_float(localization_error_z)
        named["localization_error"] = pt.stack([e * np.ones(length) for e in errors], axis=1)

        if "focal_depth" in named and ("bleaching_rate" not in named or factors is not None):
            raise UnsupportedModelError(
                "focal_depth needs a bleaching_rate, and one transition matrix for all points."
            )
        nodes = named["msd"].type.shape[1] if msd else 0
        ends = TrackEnds.of(links) if "bleaching_rate" in named else None
        setup = Setup.of(links, layout(length, dims, nodes), by_axis, ends, factors is not None)
        factors = np.zeros((0, length, length)) if factors is None else factors
        inputs = [n_states, _flat(setup.layout, named), as_float(factors)]
        return cls.draw_on(links, inputs, (setup,), **others)


def _flat(places: Layout, named: dict[str, Any]) -> TensorVariable:
    parts = []
    for name, at in places.places.items():
        value = named.get(name, as_float(PARAMETERS[name].default))
        sizes = zip(value.type.shape[::-1], at.shape[::-1], strict=False)
        if value.ndim > at.ndim or any(size not in (1, None, wanted) for size, wanted in sizes):
            raise UnsupportedModelError(
                f"{name} has the shape {value.type.shape}, and must fit {at.shape}: "
                f"{PARAMETERS[name].dims or 'one number'}, with a slot for each component."
            )
        if at.size:
            parts.append(pt.specify_shape(value * np.ones(at.shape), at.shape).ravel())
    return pt.specify_shape(pt.concatenate(parts), places.size)


def _motion(interval: float, named: dict[str, Any], D: Any, msd: Any) -> dict[str, Any]:
    """A modeler's curve becomes a table: at the filter's lags, and then at those for reports."""
    if (D is None) == (msd is None) or (msd and "kind" in named):
        raise UnsupportedModelError("Give CameraTracks either D, with any kind, or msd.")
    if msd is None:
        if (D := as_float(D)).ndim not in (1, 2):
            raise UnsupportedModelError("D must be (components,) or (components, dims).")
        return {"D": D if D.ndim == 2 else D[:, None]}
    frames, offsets = np.transpose(NODES)
    later = np.concatenate([reported_lags(interval), [LONGEST_LAG, interval]])
    lags = pt.concatenate([interval * frames + offsets * named["exposure"], later])
    # Without blur some lags are zero. The MSD is zero there, but a curve may have no slope.
    table = as_float(msd(pt.where(lags > 0, lags, interval)))
    if table.ndim != 2:
        raise UnsupportedModelError("msd must return (components, lags) for a vector of lags.")
    table = pt.specify_shape(table, (None, len(NODES) + len(later)))
    # A difference of nearly equal terms can round to just below zero at a tiny lag.
    rounded = (table < 0) & (table > -_ROUNDING * table[:, -1:])
    table = pt.where((lags > 0) & ~rounded, table, 0)
    return {"msd": table, "kind": as_float(CUSTOM), "D": table[:, -1, None] / (2 * interval)}


def _switching(links: Links, initial: Any, transition: Any) -> tuple[Any, Any, Any, Any]:
    """The count of states, the mean π₀ and π, and each link's factors on π if those vary."""
    tracks, sizes = links.tracks, (*initial.type.shape[-1:], *transition.type.shape[-2:])
    length = next(filter(None, sizes), None) or int(transition.shape[-1].eval(mode="FAST_COMPILE"))
    shapes = (
        ((length,), (tracks.n_tracks, length)),
        ((length,) * 2, (len(tracks.frames), length, length)),
    )
    for name, value, allowed in zip(
        ("initial", "transition"), (initial, transition), shapes, strict=True
    ):
        shape = value.type.shape
        shape = tuple(value.shape.eval(mode="FAST_COMPILE").tolist()) if None in shape else shape
        if shape not in allowed:
            raise UnsupportedModelError(
                f"{name} has the shape {shape}, and must have {allowed[0]} or {allowed[1]}."
            )
    weights = [x for x in ancestors([initial, transition]) if is_a(x, StateWeightsRV)]
    n_states = parameters(weights[0])[1] if weights else pt.as_tensor(np.int64(length))
    if weights:
        # Whatever is not the HDP's own is restricted to the components in use.
        used = pt.arange(length) < n_states
        if not is_a(initial, InitialStatesRV):
            initial = _with_sums_of(initial, initial * used)
        if not is_a(transition, StickyTransitionsRV):
            transition = _with_sums_of(
                transition, transition * used + _LEAST_CHANCE * np.eye(length)
            )

    factors = None
    if transition.ndim == 3:
        transition = (each := transition[links.point]).mean(axis=0)
        factors = (each + _LEAST_CHANCE) / (transition + _LEAST_CHANCE)
        if (links.span > 1).any():
            factors *= _over_gaps(each, links.span) / _over_gaps(transition[None], links.span)
    if initial.ndim == 2:
        first = links.starts[:-1]
        initial = (each := initial[tracks.track_of_point[links.point[first]]]).mean(axis=0)
        rows = pt.ones((len(links.point), length))[first].set(
            (each + _LEAST_CHANCE) / (initial + _LEAST_CHANCE)
        )
        factors = rows[..., None] * (np.ones(length) if factors is None else factors)
    shaped = pt.specify_shape(initial, length), pt.specify_shape(transition, (length, length))
    return n_states, *shaped, factors


def _with_sums_of(given: Any, rows: Any) -> Any:
    """Rows keep the sums that they were given, so that a wrong one is refused and not mended."""
    return rows * (given.sum(axis=-1, keepdims=True) / rows.sum(axis=-1, keepdims=True))


def _over_gaps(transition: Any, span: np.ndarray) -> Any:
    """What a gap multiplies each chance by: the state is kept, or changes once."""
    eye = np.eye(transition.type.shape[-1] or int(transition.shape[-1].eval(mode="FAST_COMPILE")))
    stay = pt.clip((transition * eye).sum(axis=-1, keepdims=True), _LEAST_CHANCE, 1 - 1e-9)
    frames = span[:, None, None]
    return eye * stay ** (frames - 1) + (1 - eye) * (1 - stay**frames) / (1 - stay)
