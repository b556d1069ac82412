"""Warm-up: a proposal from the modes that the search found, weighed by importance sampling.

Nothing here needs to keep the posterior (samplers/camera.md, section 7).
"""

from functools import partial

import numpy as np
from scipy.special import softmax

from nobias_ppl.tracks.camera.sampler.curvature import Peak
from nobias_ppl.tracks.camera.sampler.growth import Fitter
from nobias_ppl.tracks.camera.sampler.moves import Pace, hamiltonian
from nobias_ppl.tracks.camera.sampler.neighbours import is_symmetric
from nobias_ppl.tracks.camera.sampler.proposal import Member, Proposal, Weighed
from nobias_ppl.tracks.camera.sampler.reference import Reference
from nobias_ppl.tracks.camera.sampler.search import Findings, plausible
from nobias_ppl.tracks.camera.sampler.sketch import Sketch, inherit, normal_sketch
from nobias_ppl.tracks.camera.sampler.target import State, Target
from nobias_ppl.tracks.camera.sampler.tilt import Family, Tilt, fit_tilt

_FIRST_GRADIENTS, _POINTS, _GRADIENTS, _EACH = 32, 240, 120, 14
"""For a leader, twice. In each round: points to weigh, gradients, and more for each member."""
_ENOUGH = (0.66, 0.56, 0.48, 0.41, 0.36, 0.3, 0)
"""For each round, the rate of acceptance that makes it the last."""
_MOST_GROWTH = 2
_POOR = 0.12
"""Below this rate of acceptance, the chains need Hamiltonian moves."""
_MH_PROPOSALS, _RENEWAL = 8, 2.0
"""The proposals for each draw with those moves, and without them, times the rate."""
_CHEAP_LINKS = 600
"""With twice as many links as this, a chain makes local moves only once it needs them."""
_OUTLIER = 20.0
"""A point with this many times the mean weight gets a member of its own."""
_LAPLACE_WORTH, _INHERITED_WORTH = 4.0, 20.0
_PULL = 0.6
_MATTERS, _ALIKE = 0.02, 10.0
"""A mode with this share leads, unless a leader is within this many squared standard deviations."""
_MOST_ODDS, _SOFTNESS = 0.4, 0.05
"""The odds of another choice at most, and their factor if that structure has its own member."""
_FEW_LINKS = 300
_LOG_ELSEWHERE = -12.0
"""The relative log mass of a count at which no mode is sketched."""


class Weighing(Fitter):
    """The first proposal from the modes that were ``found``, which ``run`` then improves."""

    def __init__(self, target: Target, found: Findings, rng: np.random.Generator) -> None:
        reference, peaks = found.reference, plausible(found.peaks) + found.stretches
        keys = {target.key(peak.state) for peak in peaks}
        members = [_laplace(target, found, peak, keys) for peak in peaks]
        self.plain, self.like = list(members), peaks[0].state
        for n in sorted(set(target.counts) - {peak.state.n for peak in peaks}):
            state = target.build(range(n), self.like.choices, self.like.x, target.even_rows(n))
            sketch = _prior_sketch(target, reference, state)
            rows = target.used(n)[0] >= target.n_values
            choices = np.full(len(state.choices), -1), reference.log_options
            log_mass = peaks[0].log_evidence + _LOG_ELSEWHERE
            members.append(Member(sketch, rows, np.arange(n), 1.0, *choices, log_mass))
        super().__init__(Proposal(target, reference, members, Tilt.flat()), _LAPLACE_WORTH, rng)
        self.leaders: list[int] = []
        for index, peak in enumerate(peaks):
            distance = min((self._distance(index, other) for other in self.leaders), default=np.inf)
            matters = peak.log_evidence > self.proposal.log_mass + np.log(_MATTERS)
            matters |= peak.state.n > self.like.n
            if distance < np.inf:
                self._inherit(index, {i: self.proposal.members[i].sketch for i in self.leaders})
                self.update(index, sketch=self.guesses[index][0])
            if distance > (_ALIKE if matters else 1e300):
                self.leaders.append(index)
                self.guesses[index] = self.guesses[index][0], _LAPLACE_WORTH
                for _ in range(5 if members[index].sketch.bounded.any() else 2):
                    log_mass = self.settle(index, peak.state, _FIRST_GRADIENTS)[1]
                self.update(index, log_mass=max(log_mass, peak.log_evidence))

    def _distance(self, index: int, other: int) -> float:
        """Between two modes, along the coordinates that both have."""
        first, second = self.plain[index], self.plain[other]
        if len(first.slots) != len(second.slots):
            return np.inf
        apart = (first.sketch.origin - second.sketch.origin) * (first.active & second.active)
        covariance = sum(x.sketch.root @ x.sketch.root.T for x in (first, second)) / 2
        ridge = (first.sketch.bounded & ~second.sketch.bounded).any()  # which needs its own bends
        return float(apart @ np.linalg.solve(covariance, apart) + _ALIKE * ridge)

    def _inherit(self, index: int, leaders: dict[int, Sketch]) -> None:
        """A mode starts from the correction that the nearest leader needed."""
        leader, own = min(leaders, key=partial(self._distance, index)), self.plain[index]
        guess = inherit(own.sketch, self.plain[leader].sketch, leaders[leader])
        self.guesses[index] = guess.apart_from(~own.active), _INHERITED_WORTH

    def _refit(self, log_masses: np.ndarray) -> None:
        leaders, members = {i: self.fitted(i, _PULL) for i in self.leaders}, []
        for index, member in enumerate(self.proposal.members):
            if index < len(self.plain) and index not in leaders:
                self._inherit(index, leaders)
            sketch = leaders[index] if index in leaders else self.fitted(index, _PULL)
            members.append(member._replace(sketch=sketch, log_mass=log_masses[index]))
        self.proposal = self.proposal.with_members(members)

    def _tilt(self) -> None:
        old, families = self.proposal, []
        for n in sorted({len(member.slots) for member in old.members}):
            own = {i: member for i, member in enumerate(old.members) if len(member.slots) == n}
            sketches, active = [x.sketch for x in own.values()], [x.active for x in own.values()]
            families.append(
                Family(list(own), sketches, np.array(active), [self.seen[i] for i in own])
            )
        tilt = fit_tilt(families, len(old.members), self.rng)
        self.proposal = Proposal(old.target, old.reference, old.members, tilt)

    def run(self, target_accept: float) -> tuple[Proposal, Pace]:
        """Weigh, refit and grow the proposal, until no point has an outlying weight."""
        target, rng = self.proposal.target, self.rng
        effort = float(np.clip((8000 / target.n_links) ** 0.4, 0.5, 2.5))
        size, pace, rates = int(effort * _POINTS), Pace(_MH_PROPOSALS, False, 1.0, 0.5), []
        cheap = target.n_links < 2 * _CHEAP_LINKS
        drawn = np.full(len(self.guesses), _LAPLACE_WORTH)
        for turn in range(len(_ENOUGH)):
            proposal = self.proposal
            points = proposal.sample(size, self.like, rng)
            logs = np.array([point.log_weight for point in points])
            rates.append(_acceptance(logs))
            # No point is drawn twice, so that none can rule a fit.
            order = np.argsort(-logs - rng.gumbel(size=len(logs)))
            wanted = min(_GRADIENTS + _EACH * effort / np.exp(2 * proposal.log_weights).sum(), size)
            for rank, index in enumerate(order[: int(wanted * (1 - rates[-1]))]):
                point = points[index]
                if rank < 20 and (target.reads_others or cheap or rates[-1] < _POOR):
                    point, acceptance, *_ = hamiltonian(proposal, point, pace.step_size, rng)
                    pace = pace.tuned(acceptance - target_accept)
                self.show(point, *proposal.explain(point, rng)[:2])
            new = size * np.exp(proposal.log_weights)
            old = [member.log_mass for member in proposal.members] + np.log(drawn)
            masses = np.logaddexp(old, _log_masses(proposal, points, size) + np.log(new))
            self._refit(masses - np.log(drawn + new))
            for index in np.argsort(-logs)[:_MOST_GROWTH]:
                point = self.proposal.weigh(points[index].state)
                if point and point.log_weight > self.proposal.log_mass + np.log(_OUTLIER):
                    self.grow(point)
            self._tilt()
            grown = len(self.guesses) - len(drawn)
            drawn = np.append(0.7 * (drawn + new), [2 * _LAPLACE_WORTH] * grown)
            if not grown and rates[-1] > _ENOUGH[turn]:
                break
        rate = max(rates[-2:])
        # Were the evidence far overrated, a renewal would wait almost for ever for its next draw.
        known = np.logaddexp.reduce(logs) - np.log(size) > self.proposal.log_mass - 2
        # The masses hold only for the present values of the variables that other steps own.
        if known and rate > _POOR and not target.reads_others and self._knows_unused():
            local = min(1, _CHEAP_LINKS / target.n_links) * cheap
            pace = Pace(_RENEWAL / rate, True, local, pace.step_size)
        return self.proposal, pace

    def _knows_unused(self) -> bool:
        """Whether the reference is the prior of the unused slots, as it is if independent."""
        proposal, like = self.proposal, self.like
        (values, entries), logs = proposal.target.unused(like.n), []
        for _ in range(10):
            x, choices = like.x.copy(), like.choices.copy()
            drawn = proposal.draw(0, proposal.untilted(self.rng), None, self.rng)
            x[values], choices[entries] = drawn.x[values], drawn.choices[entries]
            point = proposal.weigh(State(like.slots, choices, x))
            logs.append(point.log_weight if point else -np.inf)
        return bool(np.ptp(logs) < 1)


def _prior_sketch(target: Target, reference: Reference, state: State) -> Sketch:
    used, rows = target.used(state.n)[0], state.x[target.n_values :]
    centre, scale = np.append(reference.centre, rows), np.append(reference.scale, 1.5 + 0 * rows)
    return normal_sketch(centre[used], np.diag(scale[used] ** 2), np.zeros(len(used), bool))


def _laplace(target: Target, found: Findings, peak: Peak, keys: set[tuple[int, ...]]) -> Member:
    """A mode's member. It also proposes the structures beside its own.

    Each option has the odds that the search found for it, and with few links its prior's.
    """
    state, active, covariance, log_evidence = peak
    own = active[target.used(state.n)[0]]
    part = normal_sketch(state.x[active], covariance, target.logits(state.n)[active])
    sketch = _prior_sketch(target, found.reference, state).with_part(own, part)

    entries = np.arange(len(state.choices))
    rivals = [p for p in found.peaks if p.state.n == state.n]
    prior = np.minimum(np.exp(found.reference.log_options), 0.3)
    prior /= 1 + (target.n_links / _FEW_LINKS) ** 1.5
    odds = np.zeros(prior.shape)
    for rival, share in zip(rivals, softmax([p.log_evidence for p in rivals]), strict=True):
        odds[entries, rival.state.choices] += share
    odds = np.minimum(odds / odds[entries, state.choices, None], _MOST_ODDS)
    for entry, option in np.argwhere(odds > 0).tolist():
        odds[entry, option] *= _SOFTNESS if target.key(state.chosen(entry, option)) in keys else 1
    odds += prior
    odds[entries, state.choices] = 1
    return Member(
        sketch,
        own,
        np.array(state.slots),
        1.0 if is_symmetric(target, state) else 0.1 * bool(target.block.hdp),
        np.array(target.key(state)[1:], int),
        np.log(odds / odds.sum(axis=1, keepdims=True)),
        log_evidence,
    )


def _log_masses(proposal: Proposal, points: list[Weighed], size: int) -> np.ndarray:
    """Each member's part of the evidence, from ``size`` draws. Ionides (2008) cuts the weights."""
    logs = np.array([point.log_weight for point in points])
    weights = np.exp(logs - logs.max())
    weights = np.minimum(weights, weights.sum() / size**0.5)
    return logs.max() + np.log(weights @ np.array([proposal.shares(x) for x in points]) / size)


def _acceptance(logs: np.ndarray) -> float:
    """The rate at which an independence sampler would accept: E min(w, w') / E w."""
    weights = np.sort(softmax(logs))
    return float(weights @ (2 * np.arange(len(weights), 0, -1) - 1) / len(weights))
