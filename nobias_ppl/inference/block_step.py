"""What the sampling loop needs from each of our step methods."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state


@dataclass_state
class BlockStepState(StepMethodState):
    memory: dict[str, Any]
    tune: bool


class BlockStep(BlockedStep):
    """A step method that owns one block of a model.

    All that a chain carries from draw to draw lives in the point, ``rng`` and ``memory``. That is
    what lets a run stop, move to another machine and go on exactly. ``memory`` may nest dicts and
    lists of arrays, numbers and text. It is empty when a chain starts.

    A step reports the work behind each draw in a stat named ``sweeps``.
    """

    _state_class = BlockStepState

    kind: str
    """``"tracks"`` or ``"unmix"``."""
    updates: dict[str, str]
    """For each variable that the step owns, how it is updated."""
    hidden: tuple[str, ...] = ()
    """Variables that are not worth storing."""
    label_dims: tuple[str, ...] = ()
    """Dimensions whose order is arbitrary, so that diagnostics along them mean nothing."""
    first_draws = 250
    """Draws of each chain before convergence is first judged."""
    max_draws = 10_000
    """Draws of each chain at which an unconverged run stops."""
    seconds_per_draw = 0.01
    """A rough guess, which only sets when the first checkpoint falls."""

    def __init__(self, variables: list[Any], model: pm.Model) -> None:
        """Own the free random ``variables`` of ``model``."""
        self.vars = [model.rvs_to_values[variable] for variable in variables]
        self.rng = np.random.default_rng()
        self.memory: dict[str, Any] = {}
        self.tune = True

    @classmethod
    def claims(cls, model: pm.Model) -> bool:
        """Whether the model holds the likelihood that this step is for."""
        raise NotImplementedError

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.memory = {}
        self.tune = tune > 0

    def shared_memory(self, point: dict[str, np.ndarray], seed: int) -> dict[str, Any]:
        """Warm-up that is done once for a run. Every chain's ``memory`` starts as a copy of it.

        Plain ``pm.sample`` never calls this, so a step must also work from an empty memory.
        """
        return {}

    def align(self, idata: xr.DataTree) -> xr.DataTree:
        """Undo label switching and derive what is reported. Called at each convergence check."""
        return idata

    def monitored(self, aligned: xr.DataTree) -> dict[str, np.ndarray]:
        """The (chain, draw, ...) arrays whose R-hat and ESS decide convergence."""
        raise NotImplementedError

    def agrees(self, aligned: xr.DataTree) -> bool:
        """Any further condition for convergence."""
        return True

    def finish(self, aligned: xr.DataTree) -> xr.DataTree:
        """Add what is too dear to compute at each check. Called once."""
        return aligned
