"""Who shares what in the joint model of cells, and its default priors.

For each parameter, on its log or log-odds scale, a cell's estimate is normal about

    baseline + effect[condition] + replicate[label] + interaction[label, condition]

with the variance ``error² + cell_sd²``. The last two terms are normal about 0.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

BASELINE_SD = 5.0
EFFECT_SD = 3.0
# Each standard deviation is log-normal, with this scale, about a median for its quantity.
LOG_SD_SCALE = 1.0
_CELL_SD = {"slow_share": 0.5, "occupancy": 0.5, "leaving_rate": 0.4, "release_rate": 0.4}
_OTHER_CELL_SD = 0.2
_RELATIVE_SD = {"cell_sd": 1.0, "replicate_sd": 0.5, "interaction_sd": 0.5}


@dataclass(frozen=True)
class Design:
    """The grouping of the cells.

    Attributes:
        conditions: their names. The first is the reference.
        condition, replicate: (cells,) indices. A cell without a label is a replicate of its own.
        sds: the standard deviations that this grouping can tell apart from the other terms.
    """

    conditions: list[str]
    condition: np.ndarray
    replicate: np.ndarray
    sds: tuple[str, ...]

    @classmethod
    def of(cls, cells: xr.Dataset) -> "Design":
        condition, conditions = pd.factorize(cells["condition"].to_numpy())
        labels = [str(label) or index for index, label in enumerate(cells["replicate"].data)]
        replicate = pd.factorize(np.array(labels, dtype=object))[0]
        n_groups, n_replicates = len(set(zip(condition, labels, strict=True))), len(set(labels))
        repeated = n_groups > len(conditions)
        sds = ["cell_sd"]
        if repeated and n_replicates < len(labels):
            sds.append("replicate_sd")
        if repeated and n_replicates < n_groups < len(labels):
            sds.append("interaction_sd")
        replicate = replicate if len(sds) > 1 else np.zeros_like(replicate)
        return cls([str(name) for name in conditions], condition, replicate, tuple(sds))

    @property
    def n_replicates(self) -> int:
        return int(self.replicate.max()) + 1


def baseline_centre(cells: xr.Dataset) -> np.ndarray:
    """(parameters,) the mean of the baseline's prior, which is far wider than any data."""
    return np.median(cells["estimate"].to_numpy(), axis=0)


def median_sd(cells: xr.Dataset, name: str) -> np.ndarray:
    """(parameters,) the prior median of one of ``Design.sds``."""
    typical = [_CELL_SD.get(quantity, _OTHER_CELL_SD) for quantity in cells["quantity"].data]
    return _RELATIVE_SD[name] * np.array(typical)
