import numpy as np
import pandas as pd
import pytest

import nobias_ppl as nb

TYPES = ["T cell", "B cell", "monocyte"]


@pytest.fixture(scope="module")
def short_pilots():
    """The pilots bear only on how well a chain mixes, and would outlast a test's few draws."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(nb.ReversibleJump.__init__.__kwdefaults__, "pilot_sweeps", 200)
        yield


@pytest.fixture(scope="session")
def mixed():
    """Counts with no pure sample, their shares, and a reference that is off gene by gene."""
    frame, truth = nb.simulate_mixtures(
        1000, 24, signatures="tissue", concentration=3, depth=1e6, random_seed=1
    )
    platform = np.random.default_rng(0).lognormal(0, 0.15, truth.signatures.shape)
    reference = pd.DataFrame(truth.signatures * platform, frame.index, TYPES)
    return frame, pd.DataFrame(truth.scores, frame.columns, TYPES), reference
