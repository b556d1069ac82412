"""Simulated mixtures as a file that ``nobias unmix`` reads."""

from pathlib import Path
from typing import Any

import pandas as pd

from nobias_ppl.files.simulation_files import write_simulation
from nobias_ppl.unmixing.simulate import simulate_mixtures


def write_simulated_mixtures(
    out: str | Path,
    *,
    n_factors: int = 3,
    random_seed: int | None = None,
    overwrite: bool = False,
    **simulation: Any,
) -> dict[str, Any]:
    """Do what ``nobias simulate mixtures`` does: write a CSV file, and its truth as JSON beside it.

    The keywords are those of `simulate_mixtures`. Returns the truth, as it was stored.
    """

    def simulate(seed: int) -> tuple[pd.DataFrame, dict[str, Any]]:
        matrix, truth = simulate_mixtures(n_factors=n_factors, random_seed=seed, **simulation)
        return matrix.reset_index(), {"n_factors": n_factors, **truth._asdict()}

    return write_simulation(out, simulate, random_seed, overwrite)
