"""What the camera step records of each draw: all that it takes to report the states."""

import numpy as np

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.tracks.camera.likelihood import ROW_TOLERANCE
from nobias_ppl.tracks.camera.parameters import PARAMETERS
from nobias_ppl.tracks.camera.sampler.target import State, Target
from nobias_ppl.tracks.stepping.track_step import Record

_FEWEST_TRACKS = 20
_TALLIES = ("frames", "steps", "exits")


class Recorder:
    """Each likelihood's parameters, by the model's own slots, and what the labels give.

    It refuses rows of probabilities that do not sum to 1, before the search and at each draw.

    Attributes:
        dims: each record's dimensions, with their lengths.
    """

    def __init__(self, target: Target) -> None:
        self._target, places = target, target.layout.places
        each, slot = {"likelihood": len(target.setups)}, {"slot": target.max_states}
        self._kept = [name for name in PARAMETERS if places[name].size]
        self.dims: dict[str, dict[str, int]] = {
            **{
                name: each | dict(zip(PARAMETERS[name].dims, places[name].shape, strict=True))
                for name in self._kept
            },
            **dict.fromkeys(_TALLIES, each | slot),
            "typical_noise": each | {"axis": target.layout.dims},
            "by_link": each,
            "n_components": {},
            "price": {},
            "log_evidence": {"count": target.max_states},
        }
        noises = (setup.links.noise for setup in target.setups)
        self._noise = np.array([np.median(np.sqrt(noise), axis=(0, 1)) for noise in noises])
        tracks = (setup.links.track_of_piece for setup in target.setups)
        self._units = [t if t[-1] >= _FEWEST_TRACKS else np.arange(len(t)) for t in tracks]
        if not target.reads_others:  # Theirs have no value yet.
            # A model's own start is often symmetric, and would hide a transposed matrix.
            n = target.counts[-1]
            x = np.random.default_rng(0).normal(0, 0.5, target.length(n))
            state = State(tuple(range(n)), np.zeros(len(target.options), np.int64), x)
            if np.isfinite(target.log_factors(state)):
                self._check_rows(target.parameters(state), n)

    def _check_rows(self, vectors: np.ndarray, n: int) -> None:
        places = self._target.layout.places
        rows = {"initial": places["initial"][:n], "transition": places["transition"][:n, :n]}
        for likelihood, vector in zip(self._target.block.likelihoods, vectors, strict=True):
            for name, at in rows.items():
                if (np.abs((sums := vector[at].sum(axis=-1)) - 1) > ROW_TOLERANCE).any():
                    raise UnsupportedModelError(
                        f"The {name} of '{likelihood.name}' must hold probabilities that sum to 1 "
                        f"along its last axis, and they sum to {sums.round(5)}."
                        + " Row i is where state i goes, so transpose it if its columns sum to 1."
                        * (name == "transition")
                    )

    def __call__(
        self, state: State, log_evidence: np.ndarray, price: float, rng: np.random.Generator
    ) -> Record:
        target = self._target
        vectors = target.parameters(state)
        self._check_rows(vectors, state.n)
        record: Record = {name: vectors[:, target.layout.places[name]] for name in self._kept}
        tallies = np.zeros((len(_TALLIES), len(vectors), target.max_states))
        for index, (data, units) in enumerate(zip(target.data, self._units, strict=True)):
            # A Bayesian bootstrap over tracks, which makes the shares those of the population.
            weights = rng.standard_exponential(units[-1] + 1)
            found = data.tally(state.values[index], (weights / weights.mean())[units])
            tallies[:, index, list(state.slots)] = found
        record |= dict(zip(_TALLIES, tallies, strict=True))
        return record | {
            "typical_noise": self._noise,
            "by_link": np.array([setup.by_link for setup in target.setups], float),
            "n_components": state.n,
            "price": price,
            "log_evidence": log_evidence,
        }

    def vector(self, record: Record, index: int) -> np.ndarray:
        """A likelihood's full-length parameters, from a draw's record."""
        return self._target.layout.pack({name: record[name][index] for name in self._kept})
