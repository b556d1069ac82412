"""What the formulas of the camera filter take and return, as nested tuples of numbers.

Axes that share their variances form a *group*. The symbols are those of samplers/camera.md.
"""

from typing import Any, NamedTuple

import numpy as np

Number = Any
"""A traced value, or the number of the register that holds one."""


class Link(NamedTuple):
    """The data of one link."""

    displacement: tuple[tuple[Number, ...], ...]  # by group, then axis
    noise: tuple[Number, ...]  # by group: its last point's noise variance, relative to σ²
    end_mark: (
        Number  # ±1 / its place in the track, if the track ends (+) or could have (-), or else 0
    )
    crowding: Number  # the log of the relative number of spots around it, or 0 over a gap

    def weight_of_end(self, ending: Number) -> Number:
        """The factor on a class whose chance to end is ``ending``."""
        return 1 + np.greater(self.end_mark, 0) * (ending - 1)


class Moments(NamedTuple):
    """A state's coefficients for one group."""

    before: Number  # A: variance of the motion that this link shows
    after: Number  # B: variance of the motion in this exposure that the next link shows
    shared: Number  # C: their covariance
    rate: Number  # λ of the Brownian motion with the same steps, less any run
    error: Number  # σ²
    floor: Number  # a known noise variance


class Law(NamedTuple):
    """A state's coefficients."""

    groups: tuple[Moments, ...]
    gain: tuple[Number, ...]  # g, by mode
    decay: tuple[Number, ...]  # Φ, by mode
    drive: tuple[tuple[Number, ...], ...]  # c g, by group and mode
    looseness: Number | None  # for a run, the relative variance of its speed


class Timing(NamedTuple):
    """One time of a switch: the multiples of the old and the new state's λ in A, B and C."""

    old: tuple[Number, Number, Number]
    new: tuple[Number, Number, Number]
    held: Number  # the old state's share of this step
    carried: Number  # and of the next, which starts in the middle of this exposure


class Level(NamedTuple):
    """A normal belief about the logarithm of a factor on a variance, or about an exponent."""

    mean: Number
    variance: Number


class Levels(NamedTuple):
    molecule: Level
    spot: Level


class Frailty(NamedTuple):
    """What is added to the log odds that a track ends."""

    offset: Number
    youth: Number  # times 1 / its links so far
    level: Number  # times the molecule's level


class Carry(NamedTuple):
    """What one group remembers. With levels, variances are relative to them."""

    mean: tuple[Number, ...]  # μ: the true position less the last point, by axis
    variance: Number  # P, less its noise if there are levels
    noise: Number | None  # N: the part of P that is noise
    slope: tuple[Number, ...]  # J: how μ moves with the molecule's level, by axis, if there is one
    trail: tuple[Number, ...]  # H: how the next step moves with its exponent, likewise
    modes: tuple[tuple[Number, ...], ...]  # G, by mode and axis
    cross: tuple[Number, ...]  # Y
    explained: tuple[tuple[Number, ...], ...]  # Q, its lower triangle


class Belief(NamedTuple):
    """The filter's knowledge, given that the molecule is in one state."""

    weight: Number
    groups: tuple[Carry, ...]
    levels: Levels | None
    exponent: Level | None  # the molecule's, less its state's


class Outlook(NamedTuple):
    """One group of a belief in plain units, as a link that leaves the state sees it."""

    mean: tuple[Number, ...]
    variance: Number
    noise: Number | None
    predicted: tuple[Number, ...] = ()  # g · G
    explained: Number | None = None  # g · Q g
    cross: Number | None = None  # 2 g · Y


class Factors(NamedTuple):
    """The levels as factors on variances, with the spot's level to hand on."""

    molecule: Number
    entering: Number  # the molecule's, if it comes back to this state
    spot: Number
    spot_level: Level


class Source(NamedTuple):
    weight: Number
    groups: tuple[Outlook, ...]
    factors: Factors | None


class Sums(NamedTuple):
    """Weighted sums of one group's moments."""

    mean: tuple[Number, ...]
    square: Number
    noise: Number | None


class Entry(NamedTuple):
    """Sums over the terms that enter a state. ``spot`` sums the level and its square."""

    weight: Number
    groups: tuple[Sums, ...]
    spot: Level | None


class Passing(NamedTuple):
    """The filter's knowledge in a class that lasts for one link.

    Either the last point was a stray spot, or the molecule switched late in the last link. Its
    carried position is then far less certain than its state's, and a collapse would blur the two.
    """

    weight: Number
    mean: tuple[tuple[Number, ...], ...]
    variance: tuple[Number, ...]


class Feed(NamedTuple):
    """One group's weighted sums from which a fresh state's modes start. h is the precision."""

    pull: tuple[Number, ...]  # h r
    curvature: Number  # h - h² r²
    cross: Number  # the same, times the covariance with the carried position


class Term(NamedTuple):
    """One explanation of a link: a Student-t with 1 / ``tail`` degrees of freedom."""

    weight: Number  # the prior times the density
    prior: Number
    tail: Number
    residual: tuple[tuple[Number, ...], ...]
    variance: tuple[Number, ...]
