"""Improving a proposal: fitting its members to gradients, and adding one where it is too thin.

samplers/camera.md, section 7.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from nobias_ppl.tracks.camera.sampler.proposal import Proposal, Weighed
from nobias_ppl.tracks.camera.sampler.sketch import Sketch, refit
from nobias_ppl.tracks.camera.sampler.target import State

_POINTS, _MOST_ROUNDS = 16, 4
_SETTLED = 2.0
"""A new member is fitted until it moves by less than this many standard deviations."""
_FIRST_WORTH, _FIRST_SHARE = 12.0, 0.01


class Fitter:
    """A ``proposal`` that improves, with the gradients that each member has been shown.

    Attributes:
        guesses: for each member, the sketch that it would have without those gradients, and how
            many that is worth.
        seen: for each member, its points with their gradients.
    """

    def __init__(self, proposal: Proposal, worth: float, rng: np.random.Generator) -> None:
        self.proposal, self.rng = proposal, rng
        self.guesses = [(member.sketch, worth) for member in proposal.members]
        self.seen: dict[int, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        self._pending: dict[int, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)

    def update(self, index: int, **fields: Any) -> None:
        members = list(self.proposal.members)
        members[index] = members[index]._replace(**fields)
        self.proposal = self.proposal.with_members(members)

    def show(self, point: Weighed, state: State, index: int) -> None:
        """Keep the gradient at a listing of a point, for one member.

        Its sketch aims at the posterior times its own share, so members that overlap spread out.
        """
        target = self.proposal.target
        state = state if state.gradient is not None else target.evaluate(state, True)
        if state.gradient is not None:
            used, push = target.used(state.n)[0], self.proposal.push(point, state, index)
            self.seen[index].append((state.x[used], state.gradient[used]))
            self._pending[index].append((state.x[used], state.gradient[used] + push))

    def fitted(self, index: int, pull: float) -> Sketch:
        """A member's guess, refitted to its gradients. ``pull`` is that of ``refit``."""
        (guess, worth), active = self.guesses[index], self.proposal.members[index].active
        if not self._pending[index] or not active.any():
            return guess
        x, gradients = np.array(self._pending[index])[..., active].transpose(1, 0, 2)
        try:
            part = refit(guess.part(active), x, gradients, worth, pull)
        except np.linalg.LinAlgError:  # Gradients on a cliff can swamp the rest.
            return guess
        return guess.with_part(active, part) if all(np.isfinite(x).all() for x in part) else guess

    def settle(self, index: int, like: State, size: int) -> tuple[float, float]:
        """Refit a member to draws of its own. Returns how far it moved, and its log mass."""
        proposal, old, logs = self.proposal, self.proposal.members[index], [-np.inf]
        self.guesses[index], self._pending[index] = (old.sketch, self.guesses[index][1]), []
        for _ in range(size):
            state = proposal.draw(index, proposal.untilted(self.rng), like, self.rng)
            state.choices[:] = np.where(old.choices < 0, state.choices, old.choices)
            if point := proposal.weigh(proposal.target.evaluate(state, True)):
                self.show(point, point.state, index)
                logs.append(point.log_weight)
        self.update(index, sketch=(new := self.fitted(index, 1.0)))
        moved = np.linalg.norm(np.linalg.solve(old.sketch.root, new.mean - old.sketch.mean))
        return float(moved), proposal.log_weights[index] + np.logaddexp.reduce(logs) - np.log(size)

    def grow(self, point: Weighed) -> None:
        """Add a member for the region of a point of high weight."""
        proposal, target = self.proposal, self.proposal.target
        state, index, u = proposal.explain(point, self.rng)
        if (state := target.evaluate(state, True)).gradient is None:
            return
        parent, (used, entries) = proposal.members[index], target.used(state.n)
        active, sketch = target.active(state)[used], parent.sketch
        # The point is far out in the direction in which the weight rises, and typical in others.
        rise = (sketch.slope_over_u(state.x[used], state.gradient[used]) + u) * active
        centre = sketch.place(rise * np.clip(rise @ u / (rise @ rise + 1e-12), 0, 1))
        sketch = sketch.about(centre if np.isfinite(centre).all() else state.x[used])
        odds = np.exp(parent.log_options) * (np.exp(parent.log_options) < 0.5)
        odds[entries, state.choices[entries]] = 1
        child = parent._replace(
            sketch=sketch.apart_from(~active),
            active=active,
            slots=np.array(state.slots),
            choices=np.array(target.key(state)[1:], int),
            log_options=np.log(odds / (odds.sum(axis=1, keepdims=True) + 1e-300)),
            log_mass=proposal.log_mass + np.log(_FIRST_SHARE),
        )
        self.proposal, index = proposal.with_members([*proposal.members, child]), len(self.guesses)
        self.guesses.append((child.sketch, _FIRST_WORTH))
        for turn in range(_MOST_ROUNDS):
            moved, log_mass = self.settle(index, state, _POINTS)
            self.update(index, log_mass=np.logaddexp(log_mass, child.log_mass - 1))
            if turn and moved < _SETTLED:
                break
        if (after := self.proposal.weigh(point.state)) and after.log_weight > point.log_weight - 1:
            # It has slid toward other members, and left the point as it was.
            self.guesses[index], self._pending[index] = (child.sketch, _FIRST_WORTH), []
            self.update(index, sketch=child.sketch, log_mass=child.log_mass)
