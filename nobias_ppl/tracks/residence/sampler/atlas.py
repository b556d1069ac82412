"""The search for the posterior's modes, and a sketch for each combination of them.

One more class can be briefer than the rest, longer, or between two, so a count may have several
modes. Conditions are nearly independent. Each one's modes are therefore found with the others at
their best, and a combination's sketch adds up the changes that its modes make.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from nobias_ppl.tracks.residence.sampler.sketch import Normal, Sketch, climb
from nobias_ppl.tracks.residence.sampler.target import Setting, Target

type Region = tuple[int, ...]
"""For each entry of the counts, an index into its modes."""

_GO_ON, _KEEP = 3.0, 9.0
"""Nats below the best evidence: of a count whose neighbour is tried, and of a mode that is kept."""
_BETTER = 0.5  # nats
_SAME = 0.25
"""Modes are one if their log times are all as close as this."""
_BEYOND, _NEW_WEIGHT, _PLACING_SD = np.log(4), np.log(0.2), 0.2
_ROUNDS, _SETTLED, _FURTHEST = 3, 0.5, 1.5
_PROBE = 3.0  # standard deviations
_MOST_STORED = 64


class Mode(NamedTuple):
    """``normal`` is the sketch at the spread of ``setting``, which is the most probable one."""

    setting: Setting
    sketch: Sketch
    normal: Normal
    log_evidence: float


class Atlas:
    """The sketches of a target. They depend on the model alone, so all chains have the same.

    Attributes:
        modes: for each entry of the counts, its modes with the best first.
        chances: for each entry, how often each mode is proposed.
        spread_sd: the posterior standard deviation of each entry of the spread, roughly.
    """

    def __init__(self, target: Target, x: np.ndarray, setting: Setting) -> None:
        self._target, self._first_spread = target, setting.spread
        best = self._best_common_count(x, setting)
        entries = range(len(setting.counts))
        found: dict[int, list[Mode]] = {}
        while waiting := [entry for entry in entries if entry not in found]:
            entry = waiting[0]
            found[entry] = [m for way in (1, -1) for m in self._beyond(best, entry, way)]
            other = max(found[entry], key=_evidence, default=best)
            if other.log_evidence > best.log_evidence + _BETTER:
                best, found = other, {}
        least = best.log_evidence - _KEEP
        self.best = best
        self.modes = [[best, *(m for m in found[e] if m.log_evidence > least)] for e in entries]
        # Tempered, because the evidences are rough.
        self.chances = [softmax([m.log_evidence / 2 for m in modes]) for modes in self.modes]
        self.spread_sd = self._spread_sd(best)
        self._times = [
            [self._log_leaving(mode.normal.mean, mode.setting, entry) for mode in modes]
            for entry, modes in enumerate(self.modes)
        ]
        self._sketches: dict[Region, Sketch] = {}
        self._skews: dict[Region, np.ndarray] = {}

    def setting(self, region: Region) -> Setting:
        """The region's counts, and its most probable spread."""
        modes = [self.modes[entry][i].setting for entry, i in enumerate(region)]
        base = self.best.setting.spread
        counts = tuple(mode.counts[entry] for entry, mode in enumerate(modes))
        return Setting(counts, base + sum(mode.spread - base for mode in modes))

    def region(self, x: np.ndarray, setting: Setting) -> Region | None:
        """The modes of these counts whose times are nearest, or None if a count has no mode."""
        region = []
        for entry, modes in enumerate(self._times):
            alike = [i for i, times in enumerate(modes) if len(times) == setting.counts[entry]]
            if not alike:
                return None
            if len(alike) > 1:
                own = self._log_leaving(x, setting, entry)
                alike = [alike[np.argmin([np.sum((modes[i] - own) ** 2) for i in alike])]]
            region.append(alike[0])
        return tuple(region)

    def normal(self, region: Region, spread: np.ndarray) -> Normal:
        if region not in self._sketches:
            if len(self._sketches) == _MOST_STORED:
                self._sketches.clear()
            parts = [self.modes[entry][i].sketch for entry, i in enumerate(region) if i]
            self._sketches[region] = self.best.sketch.plus(parts)
        return self._sketches[region].given(self._target.scales(spread))

    def skews(self, region: Region) -> np.ndarray:
        """For each entry of the vector, a chance that grows with its departure from the sketch."""
        if region not in self._skews:
            setting, target = self.setting(region), self._target
            normal = self.normal(region, setting.spread)
            top, misses = target.density(normal.mean, setting), np.zeros(len(normal.mean))
            for index in range(len(target.scales(setting.spread)), len(misses)):
                ends = normal.mean + np.outer([-_PROBE, _PROBE], normal.along(index))
                drops = top - np.array([target.density(x, setting) for x in ends])
                ratios = np.clip(drops / (_PROBE**2 / 2), 0.1, 10)
                misses[index] = 0.01 + (np.log(ratios) ** 2).sum()
            self._skews[region] = misses / (misses.sum() or 1)
        return self._skews[region]

    def _log_leaving(self, x: np.ndarray, setting: Setting, entry: int) -> np.ndarray:
        """(classes,) averaged over the entry's cells."""
        cells = self._target.cells_of[entry]
        return self._target.parameters(x, setting)[cells, : setting.counts[entry]].mean(axis=0)

    def _best_common_count(self, x: np.ndarray, first: Setting) -> Mode:
        """The start of the search, for which all conditions gain classes together.

        Uneven bleaching can stand in for a class that they all lack, and then none gains alone.
        """
        target, best = self._target, None
        for extra in range(target.slots if first.counts else 1):
            setting = Setting(tuple(count + extra for count in first.counts), first.spread)
            if best is None or target.allows(x, setting):
                peak = climb(partial(target, setting=setting), Normal.round(x, 0.1))[0]
                mode = self._mode(peak, setting)
                if best is not None and mode.log_evidence < best.log_evidence:
                    break
                best = mode
        assert best is not None
        return best

    def _log_evidence(self, sketch: Sketch, setting: Setting) -> float:
        """Laplace's approximation, given the spread."""
        normal = sketch.given(self._target.scales(setting.spread))
        return max(self._target.density(normal.mean, setting), -1e12) + normal.log_volume

    def _mode(self, peak: np.ndarray, setting: Setting, rounds: int = _ROUNDS) -> Mode:
        """Sketch a peak, and move to the spread that the sketch favours, until that settles.

        The peak over the spread and the scores together would put the spread far too high.
        """
        target = self._target
        sketch = Sketch.at(partial(target, setting=setting), peak, target.scales(setting.spread))
        earlier = setting.spread
        if len(earlier):
            spread = minimize(
                lambda spread: -self._log_evidence(sketch, Setting(setting.counts, spread)),
                earlier,
                method="L-BFGS-B",
                bounds=earlier[:, None] + [-_FURTHEST, _FURTHEST],
                options={"gtol": 0.2, "eps": 1e-5, "maxiter": 8},
            ).x
            setting = Setting(setting.counts, spread)
        normal = sketch.given(target.scales(setting.spread))
        if rounds > 1 and np.abs(setting.spread - earlier).max(initial=0) > _SETTLED:
            return self._mode(
                climb(partial(target, setting=setting), normal)[0], setting, rounds - 1
            )
        return Mode(setting, sketch, normal, self._log_evidence(sketch, setting))

    def _spread_sd(self, mode: Mode) -> np.ndarray:
        counts, spread = mode.setting
        drops = [
            sum(
                mode.log_evidence - self._log_evidence(mode.sketch, Setting(counts, x))
                for x in (spread + step, spread - step)
            )
            for step in _SETTLED * np.eye(len(spread))
        ]
        return _SETTLED / np.sqrt(np.maximum(drops, _SETTLED**2))

    def _beyond(self, best: Mode, entry: int, way: int) -> list[Mode]:
        """The modes with ever more classes or ever fewer, until a count is too poor."""
        found, last, top = [], best, best.log_evidence
        while level := self._neighbours(last, entry, way):
            found += level
            last = max(level, key=_evidence)
            if last.log_evidence < top - _GO_ON:
                break
            top = max(top, last.log_evidence)
        return found

    def _neighbours(self, mode: Mode, entry: int, way: int) -> list[Mode]:
        """The distinct modes that follow from adding a class at each place, or removing each."""
        target, (counts, spread) = self._target, mode.setting
        old, steps = counts[entry], way * np.arange(1, target.slots)
        options = (
            Setting((*counts[:entry], old + int(n), *counts[entry + 1 :]), spread) for n in steps
        )
        if (
            setting := next((s for s in options if target.allows(mode.normal.mean, s)), None)
        ) is None:
            return []
        # With too few classes, a wide spread stands in for them, and would hide the better mode.
        setting = Setting(setting.counts, self._first_spread)
        normal = mode.sketch.given(target.scales(setting.spread))
        found, seen = [], list[np.ndarray]()
        for place in range(min(old, setting.counts[entry]) + 1):
            start = self._placed(normal, Setting(counts, setting.spread), setting, entry, place)
            peak = climb(partial(target, setting=setting), normal._replace(mean=start))[0]
            times = self._log_leaving(peak, setting, entry)
            if all(np.abs(times - other).max() > _SAME for other in seen):
                seen.append(times)
                found.append(self._mode(peak, setting))
        return found

    def _placed(
        self, normal: Normal, before: Setting, after: Setting, entry: int, place: int
    ) -> np.ndarray:
        """A vector with a class added or removed at ``place``, whatever the model's variables.

        It is the mode under a stand-in likelihood, which asks for those times and weights.
        """
        target, x, old = self._target, normal.mean, before.counts[entry]
        cells, wanted = target.cells_of[entry], target.parameters(x, before)
        leaving, _, weight = np.split(wanted[:, :-2], 3, axis=1)
        asked = np.ones(wanted.shape, bool)
        asked[cells, :-2] = False
        rates, weights = leaving[cells, :old], weight[cells, :old]
        if after.counts[entry] < old:
            rates, weights = np.delete(rates, place, 1), np.delete(weights, place, 1)
        else:
            padded = np.column_stack([rates[:, 0] + 2 * _BEYOND, rates, rates[:, -1] - 2 * _BEYOND])
            rates = np.insert(rates, place, padded[:, place : place + 2].mean(axis=1), 1)
            weights = np.insert(weights, place, weights.min(axis=1) + _NEW_WEIGHT, 1)
        n = rates.shape[1]
        leaving[cells, :n], weight[cells, :n] = rates, weights
        asked[cells, :n] = asked[cells, 2 * target.slots : 2 * target.slots + n] = True

        def stand_in(_: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            miss = asked * (wanted - parameters) / _PLACING_SD
            return -(miss**2) / 2, miss / _PLACING_SD

        density = partial(target, setting=after, likelihood=stand_in)
        return climb(density, Normal.round(x, _PLACING_SD), 25)[0]


def _evidence(mode: Mode) -> float:
    return mode.log_evidence
