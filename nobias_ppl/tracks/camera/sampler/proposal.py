"""The proposal: a mixture of sketches that covers every count, kind and switch.

samplers/camera.md, section 5.
"""

from collections.abc import Sequence
from math import factorial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from nobias_ppl.errors import UnsupportedModelError
from nobias_ppl.tracks.camera.sampler.reference import Reference, pick
from nobias_ppl.tracks.camera.sampler.sketch import Sketch
from nobias_ppl.tracks.camera.sampler.target import State, Target
from nobias_ppl.tracks.camera.sampler.tilt import TAIL, Tilt, draw_tilted, log_tilts, with_tails

_CLOSE = 3.0
"""Two states whose sizes are within this factor may be listed in either order."""
_FLATNESS = 0.85
"""A member's weight is its mass to this power, in case that is underrated."""
_SURPLUS = 0.8
"""What is added to the log weight of a larger count than the best, which is harder to sketch."""
_MOST_TRIES = 200


class Member(NamedTuple):
    """One component of the mixture. It covers the coordinates that its count uses."""

    sketch: Sketch
    active: np.ndarray  # Its other coordinates follow the reference.
    slots: np.ndarray
    shuffle: Any  # the chance that the states take their slots at random instead
    choices: np.ndarray  # those of its mode, with -1 for any
    log_options: np.ndarray  # (entries, options) the chances of the choices that it proposes
    log_mass: Any  # its part of the evidence


class Weighed(NamedTuple):
    """An evaluated state beside the proposal, whose members of its count each may explain it.

    Attributes:
        log_weight: the posterior's log density less the proposal's.
        listings: the state, with its states in each order that is allowed.
        log_shares: (listings, members) each one's share of the proposal's density.
        u: (listings, members, coordinates) the state in each sketch's coordinates.
    """

    state: State
    log_weight: float
    listings: list[State]
    log_shares: np.ndarray
    u: np.ndarray


class Source(NamedTuple):
    """One explanation of a state: a listing, and a member by its place in the whole mixture."""

    state: State
    member: int
    u: np.ndarray


class _Count(NamedTuple):
    """The members of one count, stacked."""

    indices: np.ndarray
    members: Member
    whitener: np.ndarray
    log_constant: np.ndarray
    idle: np.ndarray  # (values, members) 1 where a value follows the reference


class Proposal:
    """The mixture of ``members``, whose ``log_mass`` estimates the log of the evidence."""

    def __init__(
        self, target: Target, reference: Reference, members: Sequence[Member], tilt: Tilt
    ) -> None:
        self.tilt = tilt.covering(len(members))
        self.target, self.reference, self.members = target, reference, members
        masses = np.array([member.log_mass for member in members])
        self.log_mass = np.logaddexp.reduce(masses)
        counts = np.array([len(member.slots) for member in members])
        weights = _FLATNESS * masses + _SURPLUS * (counts > counts[masses.argmax()])
        self.log_weights = weights - np.logaddexp.reduce(weights)
        self._ends, self._longest = np.exp(self.log_weights).cumsum(), target.length(counts.max())
        self._counts: dict[int, _Count] = {}
        for n in np.unique(counts).tolist():
            indices = np.flatnonzero(counts == n)
            sketches, *rest = zip(*(members[i] for i in indices.tolist()), strict=True)
            sketch = Sketch(*map(np.array, zip(*sketches, strict=True)))
            stacked = Member(sketch, *map(np.array, rest))
            widths = np.sqrt(2 * np.pi) * np.diagonal(sketch.root, axis1=1, axis2=2)
            idle = np.ones((target.length(n), len(indices)))
            idle[target.used(n)[0]] = ~stacked.active.T
            self._counts[n] = _Count(
                indices,
                stacked,
                np.array([dtrtri(root, lower=1)[0] for root in sketch.root])
                * stacked.active[:, None],
                self.log_weights[indices] - np.log(widths).sum(axis=1, where=stacked.active),
                idle[: target.n_values],
            )

    def with_members(self, members: Sequence[Member]) -> "Proposal":
        """The same members changed, and perhaps more, which get no tilt."""
        return Proposal(self.target, self.reference, members, self.tilt)

    def draw(
        self, index: int, u: np.ndarray, like: State | None, rng: np.random.Generator
    ) -> State:
        """A member's state at u. The slots that neither it nor ``like`` uses keep their values."""
        member, reference, target = self.members[index], self.reference, self.target
        n = len(member.slots)
        used, entries = target.used(n)
        x, choices = np.empty(target.length(n)), np.empty(len(target.options), int)
        if like:
            x[: target.n_values], choices[:] = like.x[: target.n_values], like.choices
        x[used] = member.sketch.place(u[: len(used)])
        freed = slice(n, like.n if like else None)
        idle = np.concatenate([used[~member.active], target.columns[freed].ravel()])
        x[idle], unused = reference.draw(idle, rng), target.choice_columns[freed]
        choices[unused] = pick(reference.log_options[unused], rng)
        choices[entries] = pick(member.log_options[entries], rng)
        slots = rng.permutation(n) if rng.random() < member.shuffle else member.slots
        return State(tuple(slots.tolist()), choices, x)

    def fresh(self, rng: np.random.Generator, like: State | None = None) -> Weighed | None:
        """One independent draw, if it has a density."""
        index = draw_tilted(self.tilt, self._ends, u := self.untilted(rng), rng)
        return self.weigh(self.draw(index, u, like, rng))

    def untilted(self, rng: np.random.Generator) -> np.ndarray:
        """A draw of u that is long enough for any member."""
        return with_tails(rng.normal(size=self._longest))

    def sample(self, size: int, like: State, rng: np.random.Generator) -> list[Weighed]:
        """Those of ``size`` draws that have a density. If none has, the next that does."""
        found: list[Weighed] = []
        for tried in range(size + _MOST_TRIES):
            if found and tried >= size:
                return found
            if point := self.fresh(rng, like):
                found.append(point)
        raise UnsupportedModelError("No point near the posterior's modes has a positive density.")

    def weigh(self, state: State) -> Weighed | None:
        """None if the state has no density, or lists its states in an order that is not allowed."""
        state = state if state.values else self.target.evaluate(state)
        listings = self._listings(state) if state.values else []
        if not listings:
            return None
        count, (used, entries) = self._counts[state.n], self.target.used(state.n)
        members = count.members
        x = np.array([listing.x for listing in listings])
        y, log_slope, _ = members.sketch.straighten(x[:, None, used])
        u = np.matvec(count.whitener, y - members.sketch.mean)
        z, stretch = np.arcsinh(TAIL * u) / TAIL, np.log1p(TAIL**2 * u * u)
        logs = np.vecdot(log_slope - (z * z + stretch) / 2, members.active) + count.log_constant
        logs += self.reference.log_densities(x) @ count.idle + log_tilts(
            self.tilt, count.indices, u
        )
        shuffled = members.shuffle / factorial(state.n)
        for row, listing in zip(logs, listings, strict=True):
            row += members.log_options[:, entries, listing.choices[entries]].sum(axis=1)
            own = (members.slots == listing.slots).all(axis=1)
            row += np.log(shuffled + (1 - members.shuffle) * own)
        logs = np.fmax(logs, -np.inf)  # NaN counts as no density
        if not (total := np.logaddexp.reduce(logs, axis=None)) > -np.inf:
            return None
        unused = self.reference.log_choices(state, self.target.unused(state.n)[1])
        return Weighed(state, state.log_density - total - unused, listings, logs - total, u)

    def _listings(self, state: State) -> list[State]:
        """From slow to fast, or so but for two close neighbours. Empty if the state is neither."""
        order, sizes, own = state.order, state.sizes, list(range(state.n))
        orders = [order] + [
            [*order[:k], order[k + 1], order[k], *order[k + 2 :]]
            for k in range(state.n - 1 if self.target.block.hdp else 0)
            if sizes[order[k + 1]] <= _CLOSE * sizes[order[k]]
        ]
        if own not in orders:
            return []
        return [state if x == own else self.target.reorder(state, x) for x in orders]

    def explain(self, here: Weighed, rng: np.random.Generator) -> Source:
        """A listing and a member, drawn by their shares. Its u is 0 where it is not active."""
        row, column = divmod(int(pick(here.log_shares.ravel(), rng)), here.log_shares.shape[1])
        index = int(self._counts[here.state.n].indices[column])
        return Source(here.listings[row], index, here.u[row, column])

    def log_share(self, here: Weighed, slots: tuple[int, ...], index: int) -> float:
        """The log chance that ``explain`` gives this member, and the listing of these slots."""
        row = [listing.slots for listing in here.listings].index(slots)
        return here.log_shares[row, self._counts[here.state.n].indices == index].item()

    def push(self, here: Weighed, listing: State, index: int) -> np.ndarray:
        """The gradient of the log of a member's share, were the members normal."""
        row = [state.slots for state in here.listings].index(listing.slots)
        count, x = self._counts[here.state.n], listing.x[self.target.used(here.state.n)[0]]
        _, log_slope, turn = count.members.sketch.straighten(x)
        scores = turn - np.vecmat(here.u[row], count.whitener) * np.exp(log_slope)
        shares = np.exp(here.log_shares[row] - np.logaddexp.reduce(here.log_shares[row]))
        apart = scores[count.indices == index] - scores
        return np.nan_to_num(shares @ (apart * count.members.active))

    def shares(self, here: Weighed) -> np.ndarray:
        """(members,) each one's share of the proposal's density at a state."""
        found = np.zeros(len(self.members))
        found[self._counts[here.state.n].indices] = np.exp(here.log_shares).sum(axis=0)
        return found
