"""What the likelihoods of tracks have in common."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.ops import NumpyRV
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.links import Links


class TrackRV(NumpyRV):
    """(links, dims) displacements, with the lengths, gaps and errors of the op's ``links``."""

    __props__ = (*NumpyRV.__props__, "links")

    def __init__(self, links: Links, **props: Any) -> None:
        super().__init__(**props)
        self.links = links

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> Any:
        return [pt.as_tensor(length).astype("int64") for length in self.links.displacement.shape]

    def by_track(self, by_piece: Any) -> Any:
        """Sum a log-likelihood over the pieces of each track, so that LOO leaves out tracks."""
        track = self.links.track_of_piece
        zeros = pt.zeros(pytensor.shared(track.max() + 1))
        return pt.inc_subtensor(zeros[pytensor.shared(track)], by_piece)


class TrackLikelihood(pm.Continuous):
    """A distribution that observes the displacements of its ``tracks``."""

    max_span = 1

    def __new__(cls, name: str, tracks: Tracks | Links, **parameters: Any) -> Any:
        links = cls.links_of(tracks)
        # Shared rather than constant, so that other data reuse the compiled graph.
        observed = pytensor.shared(links.displacement, borrow=True)
        return super().__new__(cls, name, links, observed=observed, size=(), **parameters)

    @classmethod
    def draw_on(
        cls, links: Links, parameters: list[Any], props: tuple[Any, ...] = (), **options: Any
    ) -> Any:
        """The random variable. Each set of links has an Op of its own."""
        if options.get("size") or options.get("shape"):
            raise UnsupportedModelError(
                "Tracks have the shape of their data: give no size or shape."
            )
        rng = pt.random.shared_rng(seed=None)
        return cls.rv_type(links, *props)(*parameters, rng=rng, return_next_rng=True)[1]

    @classmethod
    def links_of(cls, tracks: Tracks | Links) -> Links:
        """The displacements that this likelihood observes, in its order."""
        if isinstance(tracks, Links):
            return tracks
        return Links.from_tracks(tracks, cls.max_span)


def observed_links(model: pm.Model, variable: Any) -> np.ndarray:
    """(links, dims) the displacements that the model holds, which ``pm.observe`` can change."""
    return np.asarray(model.rvs_to_values[variable].eval(mode="FAST_COMPILE"), float)
