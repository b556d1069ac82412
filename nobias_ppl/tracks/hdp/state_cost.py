"""What the default priors charge for each further state."""

import numpy as np

from nobias_ppl.tracks.links import Links

GAIN_PER_LINK = 1e-3


def state_cost(links: Links) -> float:
    """The log of the prior odds against one more state.

    No model fits real tracks exactly, and the evidence for a state that only absorbs misfit grows
    in proportion to the data. So the cost does too: beyond odds of 10, a state must raise the
    log-likelihood by ``GAIN_PER_LINK`` for each link.
    """
    return float(np.log(10) + GAIN_PER_LINK * len(links.point))
