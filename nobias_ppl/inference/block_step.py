"""What the sampling loop needs from each of our step methods."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.inference.pymc_internals import BlockedStep, StepMethodState, dataclass_state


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
    n_labels: int | None = None
    """The length of those dimensions, by which they are known in a variable without ``dims``."""
    unmonitored: tuple[str, ...] = ()
    """Variables that convergence does not wait for, because ``monitored`` speaks for them."""
    agreed_on: tuple[str, ...] = ("n_factors",)
    """What is unsettled if ``agrees`` says no."""
    target_accept = 0.8
    """The acceptance rate that a Hamiltonian move is tuned to. ``sample`` sets it if asked."""
    given_start: frozenset[str] = frozenset()
    """The variables in the ``initvals`` of ``sample``. Chains start where the point has them."""
    planned_draws = 0
    """The most draws, of all chains, that ``sample`` will make. A step may warm up to suit."""
    first_draws = 250
    """Draws of each chain before convergence is first judged."""
    max_draws = 10_000
    """Draws of each chain at which an unconverged run stops."""
    gives_up_from = np.inf
    """Draws from which a run stops if it would need over twice ``max_draws`` to converge."""
    seconds_per_draw = 0.01
    """A rough guess, which only sets when the first checkpoint falls."""

    def __init__(self, variables: list[Any], model: pm.Model) -> None:
        """Own the free random ``variables`` of ``model``."""
        self.vars = [model.rvs_to_values[variable] for variable in variables]
        self.rng = np.random.default_rng()
        self.memory: dict[str, Any] = {}
        self.tune = True

    @classmethod
    def choose(
        cls, model: pm.Model, vars: Any, needed: Sequence[Any], optional: Sequence[Any] = ()
    ) -> list[Any]:
        """The random variables to own, given the ``vars`` argument of a step method.

        The step cannot work without the ``needed`` ones, and can leave ``optional`` ones to others.
        """
        able = list(dict.fromkeys([*needed, *optional]))
        if vars is None:
            return able
        listed = vars if isinstance(vars, list | tuple) else [vars]
        asked = [model.values_to_rvs.get(variable, variable) for variable in listed]
        if foreign := [variable.name for variable in asked if variable not in able]:
            raise UnsupportedModelError(
                f"{cls.__name__} cannot sample {foreign}. Leave them out of its vars, and NUTS "
                "or another step will take them."
            )
        if missing := [variable.name for variable in needed if variable not in asked]:
            raise UnsupportedModelError(
                f"Only {cls.__name__} can sample {missing}. Add them to its vars, and give them "
                "to no other step."
            )
        return [variable for variable in able if variable in asked]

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

    def watches(self, name: str, dims: Sequence[str | None], shape: Sequence[int]) -> bool:
        """Whether convergence also waits for this free variable, as it was drawn.

        It does unless the variable lies along the components, whose labels may switch.
        """
        unknown = self.n_labels is None and name in self.updates
        labelled = any(
            dim in self.label_dims or (dim is None and (unknown or length == self.n_labels))
            for dim, length in zip(dims, shape, strict=True)
        )
        return not labelled and name not in self.unmonitored

    def agrees(self, aligned: xr.DataTree) -> bool:
        """Any further condition for convergence."""
        return True

    def finish(self, aligned: xr.DataTree) -> xr.DataTree:
        """Add what is too dear to compute at each check. Called once."""
        return aligned
