"""A verdict on a fit: statistics of the tracks, beside those of tracks that the model draws."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from nobias_ppl.tracks.camera.kernels.packed_links import PackedCamera, Value
from nobias_ppl.tracks.camera.likelihood import Setup
from nobias_ppl.tracks.motion import MOTIONS
from nobias_ppl.tracks.states.histograms import angle_shares, jump_edges, jump_shares

JUMP_LAGS, TURN_LAGS, MSD_LAGS = (1, 2, 4, 8), (1, 2, 4), (1, 2, 3, 4, 6, 8)
_QUANTILES = np.linspace(0.02, 0.98, 49)
_MOST_LINKS, _FEWEST_RUNS, _LABELLED_REPLICATES = 40_000, 30, 6


class _Steps:
    """The one-frame steps among some links, and the runs of adjoining ones."""

    def __init__(self, setup: Setup, data: PackedCamera) -> None:
        links = setup.links
        self.links = np.sort(data.packing.steps[links.span[data.packing.steps] == 1])
        piece = np.searchsorted(links.starts, self.links, "right")
        place = self.links + piece
        lengths = {*JUMP_LAGS, *MSD_LAGS, *(lag + 1 for lag in TURN_LAGS)}
        found = {
            n: np.flatnonzero(place[n - 1 :] - place[: max(len(place) - n + 1, 0)] == n - 1)
            for n in lengths
        }
        self.runs = {n: first for n, first in found.items() if len(first) >= _FEWEST_RUNS}
        self.jump_lags = [lag for lag in JUMP_LAGS if lag in self.runs]
        self.turn_lags = [lag for lag in TURN_LAGS if lag + 1 in self.runs]
        self.msd_lags = [lag for lag in MSD_LAGS if lag in self.runs]

    def squares(self, displacement: np.ndarray, lags: list[int]) -> list[np.ndarray]:
        """For each lag, the squared length of the jump that starts each run."""
        path = np.pad(displacement[self.links].T.cumsum(axis=1), [(0, 0), (1, 0)])
        return [((path[:, n:] - path[:, :-n]) ** 2).sum(axis=0)[self.runs[n]] for n in lags]

    def statistics(
        self, displacement: np.ndarray, robust: bool
    ) -> tuple[list[float], list[np.ndarray]]:
        """The typical jumps and the correlations of steps, and the jumps' quantiles.

        If ``robust``, they are geometric means and mean cosines, in which slow molecules count as
        much as fast ones. Otherwise they are second moments.
        """
        squares = [np.sort(x) for x in self.squares(displacement, self.jump_lags)]
        steps = displacement[self.links].T
        sizes = (steps**2).sum(axis=0)
        unit = steps / np.sqrt((sizes if robust else sizes.mean()) + 1e-300)
        turns = [(unit[:, n:] * unit[:, :-n]).sum(axis=0)[self.runs[n + 1]] for n in self.turn_lags]
        # A jump of zero counts as one of the smallest, or it alone would set a geometric mean.
        floored = (np.maximum(x, x[len(x) // 50] + 1e-300) for x in squares)
        typical = [np.sqrt(np.exp(np.log(x).mean()) if robust else x.mean()) for x in floored]
        quantiles = [np.sqrt(x[(_QUANTILES * len(x)).astype(int)]) for x in squares]
        return [*typical, *(x.mean() for x in turns)], quantiles

    def by_state(
        self, displacement: np.ndarray, probability: np.ndarray, edges: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each state's MSD, jumps and turns, with the states on the first axis."""
        own = probability[self.links]
        found = {"msd": self.msd_by_state(displacement, probability)}
        if self.jump_lags:
            # A wrong link is shared evenly among the states, so that their parts sum to the whole.
            weights = own[:, :-1] + own[:, -1:] / (own.shape[1] - 1)
            squares = zip(self.jump_lags, self.squares(displacement, self.jump_lags), strict=True)
            parts = [jump_shares(np.sqrt(x), edges, weights[self.runs[n]]) for n, x in squares]
            found["histogram"] = np.stack(parts, axis=1)
        if 2 in self.runs and displacement.shape[1] > 1:
            found["angles"] = angle_shares(displacement[self.links], self.runs[2], own)
        return found

    def msd_by_state(self, displacement: np.ndarray, probability: np.ndarray) -> np.ndarray:
        """(states, lags) along one axis, over runs whose steps all have that likeliest state."""
        states, own = probability.shape[1] - 1, probability[self.links]
        labels = np.where(own[:, -1] > 0.5, states, own[:, :-1].argmax(axis=1))
        stay = np.cumsum(np.diff(labels, prepend=0) != 0)
        found = np.full((states, len(self.msd_lags)), np.nan)
        for column, squares in enumerate(self.squares(displacement, self.msd_lags)):
            first = self.runs[n := self.msd_lags[column]]
            label = np.where(stay[first] == stay[first + n - 1], labels[first], states)
            count, total = (np.bincount(label, x, states + 1)[:-1] for x in (None, squares))
            enough = count >= _FEWEST_RUNS
            found[enough, column] = total[enough] / count[enough] / displacement.shape[1]
        return found


def _lasting(setup: Setup) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two numbers of links, the Kaplan-Meier share of tracks beyond each, and its error."""
    assert setup.ends
    track = setup.links.track_of_piece
    lengths = np.bincount(track, np.diff(setup.links.starts)).astype(int)
    ended = np.bincount(lengths, np.bincount(track, setup.ends.closes))
    at_risk = np.bincount(lengths)[::-1].cumsum()[::-1]
    share = np.cumprod(1 - ended / at_risk)
    variance = share**2 * np.cumsum(ended / at_risk / np.maximum(at_risk - ended, 1))
    marks = np.unique(np.quantile(lengths, [0.5, 0.9], method="lower"))
    return marks, share[marks], np.sqrt(variance[marks])


def _predicted_lasting(data: PackedCamera, value: Value, marks: np.ndarray) -> np.ndarray:
    """The model's share of tracks beyond each mark, by quadrature over the molecules' levels."""
    chain, recording = data.chain(value), data.recording
    going = chain.links[0] + np.diag(recording.gap_share * (1 - chain.links[0].sum(axis=1)))
    spread = np.resize(data.layout(value.states).unpack(value.vector)["spread"], len(going))
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    offset, youth, level = chain.frailty
    shift = offset + np.outer(nodes, level * spread)
    alive = np.outer(weights, chain.first) @ np.linalg.matrix_power(going, recording.shortest)
    alive, shares = alive / alive.sum(), []
    for place in range(recording.shortest, marks.max() + 1):
        alive = alive / (1 + chain.endings * np.expm1(shift + youth / place)) @ going
        shares.append(alive.sum())
    return np.take(shares, marks - recording.shortest)


def check_fit(
    setup: Setup, data: PackedCamera, values: Sequence[Value], members: Sequence[np.ndarray]
) -> xr.Dataset:
    """Each statistic as observed, and in one replicate of the tracks for each of ``values``.

    ``members`` gives each reported state's component in each of them.
    """
    rng, observed = np.random.default_rng(0), data.displacement
    part = data.sample(_MOST_LINKS / data.n_links, rng) if data.n_links > _MOST_LINKS else data
    # A run's velocity is taken as normal, which has only the second moments of one fixed speed.
    robust = MOTIONS.index("directed") not in data.structure(values[0]).kinds
    steps, rows, curves, labelled = _Steps(setup, part), [], [], []
    lengths = [np.sqrt(x) for x in steps.squares(observed, steps.jump_lags)]
    edges = jump_edges(lengths) if lengths else np.empty(0)
    for index, (value, member) in enumerate(
        [(values[0], members[0]), *zip(values, members, strict=True)]
    ):
        displacement = part.simulate(value, rng) if index else observed
        statistics, quantiles = steps.statistics(displacement, robust)
        rows.append(statistics)
        curves.append(np.reshape(quantiles, (-1, len(_QUANTILES))))
        if index <= _LABELLED_REPLICATES:
            probability = part.observing(displacement).probabilities(value)
            found = steps.by_state(displacement, probability, edges)
            labelled.append({name: x[member.argmax(axis=1)] for name, x in found.items()})
    by_state = {name: np.array([found[name] for found in labelled]) for name in labelled[0]}
    checks = [("jump_length", n) for n in steps.jump_lags]
    checks += [("step_correlation", n) for n in steps.turn_lags]
    table = np.array(rows)
    if setup.ends and setup.ends.informative:
        marks, share, error = _lasting(setup)
        predicted = np.array([_predicted_lasting(data, value, marks) for value in values])
        table = np.hstack([table, [share, *(predicted + error * rng.normal(size=predicted.shape))]])
        checks += [("track_length", int(n)) for n in marks]
    variables = {
        "observed": ("check", table[0]),
        "predicted": (("replicate", "check"), table[1:]),
        "observed_jumps": (("jump_lag", "probability"), curves[0]),
        "predicted_jumps": (("replicate", "jump_lag", "probability"), np.array(curves[1:])),
    }
    for name, dim in (("msd", "msd_lag"), ("angles", "angle_bin")):
        if name in by_state:
            variables[f"observed_{name}"] = ("state", dim), by_state[name][0]
            variables[f"predicted_{name}"] = (
                ("labelled_replicate", "state", dim),
                by_state[name][1:],
            )
    if lengths:
        seen, *drawn = by_state["histogram"].swapaxes(1, 2)
        variables["observed_histogram"] = ("jump_lag", "jump_bin"), seen.sum(axis=1)
        variables["predicted_histogram"] = ("jump_lag", "state", "jump_bin"), np.mean(drawn, axis=0)
    coords = {
        "statistic": ("check", np.array([name for name, _ in checks], object)),
        "frames": ("check", np.array([frames for _, frames in checks], int)),
        "jump_lag": steps.jump_lags,
        "jump_edge": edges,
        "msd_lag": steps.msd_lags,
        "probability": _QUANTILES,
    }
    return xr.Dataset(variables, coords)
