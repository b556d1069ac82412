"""The type of diffusion and the exponent of each whole track."""

import numpy as np
import pandas as pd

from nobias_ppl.classifier.kinds import CLASS_TYPES, FREE_TYPES, type_probabilities
from nobias_ppl.classifier.network import Network, interpret
from nobias_ppl.classifier.windows import run_network, whole_tracks
from nobias_ppl.tracks.data import Tracks


def classify_tracks(tracks: Tracks, *, network: Network | None = None) -> pd.DataFrame:
    """Probabilities of BM, FBM, CTRW and LW for each track, its exponent, and of confinement.

    The network is told the exposure and localization error that `tracks` states. A link over
    missing frames counts as one longer step. Of 3-D tracks, x and y are read.

    Args:
        network: a model from `load_network`, to use instead of the shipped one.

    Returns:
        One row a track, in order: `track`, `p_BM`, `p_FBM`, `p_CTRW`, `p_LW`, `alpha`,
        `most_probable`, `n_steps`, `file` and `confinement`. The last is the probability that the
        track is confined, and the other answers hold if it is not. Under 5 steps, all are missing.
    """
    n_steps = np.diff(tracks.starts) - 1
    windows = whole_tracks(tracks)
    # The windows of a long track share their faults, so their logits are averaged, not summed.
    output = pd.DataFrame(run_network(tracks, windows, network)).groupby(windows.owner).mean()
    logits = output.to_numpy(copy=True)
    confined = CLASS_TYPES.index("confined")
    confinement = pd.Series(interpret(logits)[0][:, confined], output.index)
    logits[:, confined] = -np.inf
    classes, alpha = interpret(logits)
    probabilities = type_probabilities(classes)[:, : len(FREE_TYPES)]

    table = pd.DataFrame(probabilities, output.index, [f"p_{name}" for name in FREE_TYPES])
    table["alpha"] = alpha
    table["most_probable"] = np.array(FREE_TYPES)[probabilities.argmax(axis=1)]
    table = table.reindex(range(tracks.n_tracks))
    table.insert(0, "track", tracks.names)
    return table.assign(n_steps=n_steps, file=tracks.files, confinement=confinement)
