"""What the camera step records of each draw: all that it takes to report the states."""

import numpy as np

from nobias_ppl.tracks.camera.parameters import PARAMETERS
from nobias_ppl.tracks.camera.sampler.target import State, Target
from nobias_ppl.tracks.hdp.track_step import Record

_FEWEST_TRACKS = 20
_TALLIES = ("frames", "steps", "exits")


class Recorder:
    """Each likelihood's parameters, by the model's own slots, and what the labels give.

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
            "n_components": {},
            "price": {},
            "log_evidence": {"count": target.max_states},
        }
        noises = (setup.links.noise for setup in target.setups)
        self._noise = np.array([np.median(np.sqrt(noise), axis=(0, 1)) for noise in noises])
        tracks = (setup.links.track_of_piece for setup in target.setups)
        self._units = [t if t[-1] >= _FEWEST_TRACKS else np.arange(len(t)) for t in tracks]

    def __call__(
        self, state: State, log_evidence: np.ndarray, price: float, rng: np.random.Generator
    ) -> Record:
        target = self._target
        vectors = target.parameters(state)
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
            "n_components": state.n,
            "price": price,
            "log_evidence": log_evidence,
        }

    def vector(self, record: Record, index: int) -> np.ndarray:
        """A likelihood's full-length parameters, from a draw's record."""
        return self._target.layout.pack({name: record[name][index] for name in self._kept})
