"""Which ends of tracks are evidence about the molecule (samplers/camera.md, section 3)."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nobias_ppl.tracks.links import Links

FEWEST_ENDS = 20


class TrackEnds(NamedTuple):
    """The ends of a set of links.

    Attributes:
        opens: (pieces,) whether the piece starts its track.
        closes: (pieces,) whether the molecule is lost after it. It is not where the movie ends,
            or where the track has the greatest length, at which a user may have cut.
        shortest: the links of the shortest track, since users filter by length.
        gap_share: how often a molecule that is not seen in the next frame is found again.
    """

    opens: np.ndarray
    closes: np.ndarray
    shortest: int
    gap_share: float

    @property
    def informative(self) -> bool:
        """Whether most tracks are seen to end. Those of one fixed length are not."""
        return bool(self.closes.sum() >= max(FEWEST_ENDS, self.opens.sum() / 2))

    def end_marks(self, links: Links) -> np.ndarray:
        """(links,) 1 / each link's place in its track, which is negative if the track goes on.

        It is 0 where the track could not have been seen to end, and at a cut between pieces.
        """
        track = np.repeat(links.track_of_piece, np.diff(links.starts))
        place = 1 + np.arange(len(track)) - np.searchsorted(track, track)
        sign = -1.0 * (place >= self.shortest)
        sign[links.starts[1:] - 1] = self.closes
        return sign / place

    @classmethod
    def of(cls, links: Links) -> "TrackEnds":
        tracks, piece_track = links.tracks, links.track_of_piece
        last_point = links.point[links.starts[1:] - 1] + 1
        track = tracks.track_of_point[last_point]
        last_frame = tracks.frames[tracks.starts[1:] - 1]
        duration = last_frame - tracks.frames[tracks.starts[:-1]]
        movie_end = pd.Series(last_frame).groupby(tracks.files).transform("max").to_numpy()
        lost = (last_frame < movie_end) & (duration < duration.max())
        closes = (last_point == tracks.starts[track + 1] - 1) & lost[track]
        lengths = np.bincount(piece_track, np.diff(links.starts))
        shortest = int(lengths.min())
        # Up to the shortest length no track can end, so gaps there would raise the share.
        position = links.point - tracks.starts[tracks.track_of_point[links.point]]
        gaps = int(((links.span > 1) & (position >= shortest)).sum())
        share = max(gaps, 0.5 * (links.span > 1).any()) / (gaps + closes.sum() + 1)
        return cls(np.diff(piece_track, prepend=-1) > 0, closes, shortest, float(share))
