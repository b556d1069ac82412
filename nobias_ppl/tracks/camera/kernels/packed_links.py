"""Links packed once for the camera filter, and its passes in the data's own units."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import block_diag

from nobias_ppl.tracks.camera.kernels import lane_filter
from nobias_ppl.tracks.camera.kernels.moments import Camera
from nobias_ppl.tracks.hdp.lanes import WIDTH
from nobias_ppl.tracks.hdp.packing import plan

_NOTHING = np.zeros((0, 1, WIDTH), np.float32)


class PackedCamera:
    """Links ready for the vectorised filter.

    Args:
        displacement: (links, dims).
        starts: (pieces + 1,) piece ``i`` is the links ``starts[i]:starts[i + 1]``.
        span: (links,) the frames that each link spans.
        noise: (links, 2, dims) the noise variance at each link's two ends, relative to σ².
        floor: a known noise variance on every point.
    """

    def __init__(
        self,
        displacement: np.ndarray,
        starts: np.ndarray,
        span: np.ndarray,
        noise: np.ndarray,
        floor: float,
    ) -> None:
        self.n_links, dims = displacement.shape
        # A unit near the typical step keeps float32 far from both ends of its range.
        self.unit = float(np.median(np.abs(displacement))) or 1.0
        self.packing = plan(starts)
        channels = [span[:, None], displacement / self.unit, noise[:, 0], noise[:, 1]]
        packed = self.packing.pack(np.concatenate(channels, axis=1, dtype=np.float32))
        gaps = packed[:, 0].max(axis=1).astype(np.int64) - 1
        self._data = ((0,) * dims, packed, gaps, self.packing.blocks)
        self._floor = float(floor) / self.unit**2
        self._used = self.packing.pieces >= 0
        self._ones = np.ones(self._used.shape, np.float32)
        self._constants = -np.diff(starts) * dims * np.log(np.sqrt(2 * np.pi) * self.unit)
        self._constant = self._constants.sum()

    def _rescaled(self, camera: Camera) -> Camera:
        """Lengths in the packed unit. The same factors take a gradient back to the data's."""
        return camera._replace(
            variance=camera.variance / self.unit**2,
            error=camera.error / self.unit,
            wrong_scale=camera.wrong_scale / self.unit,
        )

    def _filter(
        self, camera: Camera, weights: np.ndarray, gradient: bool
    ) -> tuple[np.ndarray, Camera]:
        arguments = (self._rescaled(camera), self._floor, weights, gradient)
        return lane_filter.log_likelihood(*self._data, *arguments)

    def by_piece(self, camera: Camera) -> np.ndarray:
        """(pieces,) log-likelihoods."""
        result = self._constants.copy()
        result[self.packing.pieces[self._used]] += self._filter(camera, self._ones, False)[0][
            self._used
        ]
        return result

    def total(self, camera: Camera) -> float:
        return self._filter(camera, self._ones, False)[0].sum(dtype=float) + self._constant

    def with_gradient(
        self, camera: Camera, weights: np.ndarray | None = None
    ) -> tuple[float, Camera]:
        """The log-likelihood, and the gradient of its sum over pieces with those ``weights``.

        The gradients for ``initial`` and ``transition`` are with respect to their logarithms.
        """
        packed = self._ones if weights is None else weights[self.packing.pieces].astype(np.float32)
        pieces, gradient = self._filter(camera, packed, True)
        return pieces.sum(dtype=float) + self._constant, self._rescaled(gradient)

    def draw_frames(self, camera: Camera, rng: np.random.Generator) -> np.ndarray:
        """(states,) the frames spent in each state, along one draw of the labels."""
        uniforms = rng.random((self.packing.blocks[-1], 2, WIDTH), np.float32)
        arguments = (self._rescaled(camera), self._floor, uniforms, _NOTHING)
        return lane_filter.labels(*self._data, *arguments)

    def probabilities(
        self, draws: Iterable[tuple[Camera, np.ndarray]], n_states: int
    ) -> np.ndarray:
        """(links, n_states + 1) mean state probabilities, and last that of a wrong link.

        Each draw comes with each reported state's share of each of its components.
        """
        sums, count = np.zeros((self.packing.blocks[-1], n_states + 1, WIDTH), np.float32), 0
        for camera, states in draws:
            one = np.zeros((len(sums), states.shape[1] + 1, WIDTH), np.float32)
            lane_filter.labels(*self._data, self._rescaled(camera), self._floor, _NOTHING, one)
            sums += block_diag(states, 1).astype(np.float32) @ one
            count += 1
        return self.packing.unpack(sums / count, np.empty((self.n_links, n_states + 1), np.float32))
