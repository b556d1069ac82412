"""The formulas of one step of the camera filter. samplers/camera.md, section 2, derives them.

Each takes and returns nested tuples of numbers, and ``wiring.py`` joins them into a step for any
set of states. Where molecules and spots are all alike, the levels are None and cost nothing. A
formula also returns its ``Term`` objects: the explanations of the link that it weighed, from which
labels and simulated links are drawn.
"""

from typing import Any, NamedTuple

import numpy as np

from nobias_ppl.tracks.camera.kernels.beliefs import (
    Belief,
    Carry,
    Entry,
    Factors,
    Feed,
    Frailty,
    Law,
    Level,
    Levels,
    Link,
    Moments,
    Number,
    Outlook,
    Passing,
    Source,
    Sums,
    Term,
    Timing,
)

_LEAST_VARIANCE = 1e-7
_LEAST_EXPONENT = -30.0
_LARGEST_LEVEL, _WIDEST_LEVEL = 8.0, 9.0
"""Bounds on a level's mean and variance, so that no freak step makes the next ones overflow."""
_TRAIL_GAIN, _TRAIL_DECAY = 0.69, 0.55
"""Near α = 1, the correlation of steps k apart rises with α by about gain × decay^(k - 1)."""
_EXPONENT_RANGE = (-1.5, 0.62)
"""Within it, the predicted steps cannot grow for ever."""
_RUN_POWER = 0.4
_OVERFLOW_PENALTY = 1e6


Result = tuple[Any, tuple[Term, ...]]


def _dot(first: Any, second: Any) -> Number:
    return sum(a * b for a, b in zip(first, second, strict=True))


def _mean_product(first: Any, second: Any) -> Number:
    return _dot(first, second) / len(first)


def _whiten(residuals: Any, variances: Any) -> tuple[list[Number], Number, Number]:
    """Each group's precision, the squared distance, and the density's factor without its 2π."""
    precisions, square, height = [1 / variance for variance in variances], 0, 1
    for residual, precision in zip(residuals, precisions, strict=True):
        square = square + _dot(residual, residual) * precision
        if len(residual) > 1:
            height = height * precision
        if len(residual) % 2:
            height = height * np.sqrt(precision)
    return precisions, square, height


def _decay(exponent: Number) -> Number:
    return np.exp(np.maximum(exponent, _LEAST_EXPONENT))


def _point_noise(moments: Moments, relative: Number, spot: Number) -> Number:
    return moments.error * relative * spot + moments.floor


def _correct(
    precision: Number, after: Number, shared: Number, noise: Number, old_noise: Number | None
) -> tuple[Number, Number, Number | None]:
    """The Kalman gain of the carried position, its new variance, and the noise taken from that."""
    covariance = shared - noise
    gain = covariance * precision
    variance = after + noise - gain * covariance
    if old_noise is None:
        return gain, variance, None
    kept = noise * (1 + gain) * (1 + gain) + old_noise * gain * gain
    return gain, variance - kept, kept


def _enter(
    entry: Entry, prior: Number, parts: Any, factors: Factors | None, ahead: Any = None
) -> tuple[Entry, Term]:
    """Add a normal term. A group's part is its residual, variance and arguments of ``_correct``.

    ``ahead`` is what the old state's memory adds to the carried position, by group and axis.
    """
    residuals = tuple(part[0] for part in parts)
    variances = tuple(np.maximum(part[1], part[4] + _LEAST_VARIANCE) for part in parts)
    precisions, square, height = _whiten(residuals, variances)
    weight = prior * height * _decay(-0.5 * square)
    groups = []
    for index, (sums, (residual, _, *rest)) in enumerate(zip(entry.groups, parts, strict=True)):
        gain, variance, noise = _correct(precisions[index], *rest)
        mean = [gain * r + (ahead[index][axis] if ahead else 0) for axis, r in enumerate(residual)]
        groups.append(
            Sums(
                tuple(total + weight * m for total, m in zip(sums.mean, mean, strict=True)),
                sums.square + weight * (variance + _mean_product(mean, mean)),
                factors and sums.noise + weight * noise * (1 / factors.spot),
            )
        )
    spot = None
    if factors and entry.spot:
        mean, variance = factors.spot_level
        spot = Level(
            entry.spot.mean + weight * mean, entry.spot.variance + weight * (variance + mean * mean)
        )
    return Entry(entry.weight + weight, tuple(groups), spot), Term(
        weight, prior, 0, residuals, variances
    )


def dim(noise: tuple[Number, ...], shortness: Number, dimming: Number) -> Result:
    """Dim spots are soon lost, so the points of a short track may be the noisier ones."""
    factor = np.exp(2 * dimming * shortness)
    return tuple(factor * relative for relative in noise), ()


def begin(
    noise: tuple[Number, ...], groups: tuple[Moments, ...], split: tuple[()] | None
) -> Result:
    """Each group's variance and noise at a piece's first point, apart if ``split`` is not None."""
    noises = [_point_noise(moments, r, 1) for moments, r in zip(groups, noise, strict=True)]
    pairs = zip(groups, noises, strict=True)
    return tuple((m.after + n, None) if split is None else (m.after, n) for m, n in pairs), ()


def _expected(level: Level) -> Number:
    """The mean of a level's factor."""
    return np.exp(level.mean + 0.5 * level.variance)


def depart(belief: Belief, gain: tuple[Number, ...], remembered: Level | None) -> Result:
    """A belief as the terms that leave its state read it."""
    factors, level = None, 1
    if belief.levels and remembered:
        level, spot = np.exp(belief.levels.molecule.mean), belief.levels.spot
        factors = Factors(level, _expected(remembered), np.exp(spot.mean), spot)
    groups = []
    for carry in belief.groups:
        noise = factors and carry.noise * factors.spot
        outlook = Outlook(carry.mean, carry.variance * level + (noise or 0), noise)
        if gain:
            outlook = outlook._replace(
                predicted=tuple(_dot(gain, axis) for axis in zip(*carry.modes, strict=True)),
                explained=level * _dot(gain, _times(carry.explained, gain)),
                cross=2 * level * _dot(gain, carry.cross),
            )
        groups.append(outlook)
    return Source(belief.weight, tuple(groups), factors), ()


def _times(triangle: Any, vector: Any) -> list[Number]:
    """A symmetric matrix, given by its lower triangle, times a vector."""
    indices = range(len(vector))
    return [sum(triangle[max(m, n)][min(m, n)] * vector[n] for n in indices) for m in indices]


def foreign(link: Link, variance: Number, factor: Number) -> Result:
    """The density of a link to a spot that is not the molecule, within the search radius."""
    _, square, height = _whiten(link.displacement, [variance] * len(link.noise))
    return factor * height * _decay(-0.5 * square), ()


def _foreign_term(link: Link, prior: Number, density: Number, variance: Number) -> Term:
    return Term(prior * density, prior, 0, link.displacement, (variance,) * len(link.noise))


def crowd(link: Link, power: Number, exposed: Number, restarts: Number, right: Number) -> Result:
    """The weight that is exposed to a wrong link, and the factor that this puts on all terms."""
    crowded = exposed * np.exp(power * link.crowding)
    return (crowded, (right + crowded * restarts) / (right + exposed * restarts)), ()


def meet_clutter(
    total: Number, link: Link, prior: Number, density: Number, variance: Number, ending: Number
) -> Result:
    """A wrong link to a spot that will not be seen again."""
    term = _foreign_term(link, prior, density, variance)
    mass = term.weight * link.weight_of_end(ending)
    return (Passing(mass, (), ()), total + mass), (term,)


def restart(
    link: Link,
    prior: Number,
    density: Number,
    variance: Number,
    groups: tuple[Moments, ...],
    spot_variance: Number | None,
) -> Result:
    """The entry of a state by a wrong link, after which the track follows another molecule."""
    term, sums = _foreign_term(link, prior, density, variance), []
    for moments, relative, axes in zip(groups, link.noise, link.displacement, strict=True):
        motion = term.weight * moments.after
        noise = term.weight * _point_noise(moments, relative, 1)
        parts = (motion + noise, None) if spot_variance is None else (motion, noise)
        sums.append(Sums((0,) * len(axes), *parts))
    spot = spot_variance and Level(0, term.weight * spot_variance)
    return Entry(term.weight, tuple(sums), spot), (term,)


def switch(
    entries: tuple[Entry, ...],
    left: Number | None,
    link: Link,
    source: Source,
    old_rates: tuple[Number, ...],
    new: tuple[Moments, ...],
    entering: Number | None,
    timings: tuple[Timing, ...],
    chances: tuple[Number, ...],
) -> Result:
    """Add the terms in which the molecule switches state, each time to an entry of its own.

    ``left`` sums the weight that leaves the source, if there are levels.
    """
    factors, added = source.factors, []
    terms: list[Term] = []
    level, spot = (factors.molecule, factors.spot) if factors else (1, 1)
    for entry, timing, chance in zip(entries, timings, chances, strict=True):
        parts = []
        groups = zip(source.groups, old_rates, new, link.displacement, link.noise, strict=True)
        for outlook, old_rate, moments, axes, relative in groups:
            rates = old_rate * level, moments.rate * (entering or 1)
            before, after, shared = (_dot(rates, x) for x in zip(*timing[:2], strict=True))
            noise = _point_noise(moments, relative, spot)
            residual = [d - mean for d, mean in zip(axes, outlook.mean, strict=True)]
            variance = np.maximum(outlook.variance, 0) + noise + before
            if outlook.predicted:
                held = timing.held
                residual = [r - held * p for r, p in zip(residual, outlook.predicted, strict=True)]
                variance = variance - held * (held * outlook.explained + outlook.cross)
            old_noise = entry.spot and outlook.noise
            parts.append((tuple(residual), variance, after, shared, noise, old_noise))
        ahead = [[timing.carried * p for p in x.predicted] for x in source.groups if x.predicted]
        entry, term = _enter(entry, source.weight * chance, parts, entry.spot and factors, ahead)
        added.append(entry)
        terms.append(term)
    return (tuple(added), left and left + sum(term.weight for term in terms)), tuple(terms)


def linger(total: Number, entry: Entry, link: Link, ending: Number) -> Result:
    """The class of a molecule that has just entered a state, late in the link."""
    inverse = 1 / (entry.weight + 1e-22)
    means = tuple(tuple(inverse * x for x in sums.mean) for sums in entry.groups)
    pairs = zip(entry.groups, means, strict=True)
    variances = tuple(inverse * sums.square - _mean_product(mean, mean) for sums, mean in pairs)
    mass = entry.weight * link.weight_of_end(ending)
    return (Passing(mass, means, variances), total + mass), ()


def gather(source: Source, late: tuple[Passing, ...]) -> Result:
    """A state's classes as one source, for the rarer terms."""
    weight = source.weight + sum(other.weight for other in late)
    inverse, groups = 1 / weight, []
    shares = [source.weight * inverse, *(other.weight * inverse for other in late)]
    for index, outlook in enumerate(source.groups):
        means = [outlook.mean, *(other.mean[index] for other in late)]
        variances = [outlook.variance, *(other.variance[index] for other in late)]
        squares = [v + _mean_product(m, m) for v, m in zip(variances, means, strict=True)]
        mean = tuple(_dot(shares, axis) for axis in zip(*means, strict=True))
        variance = _dot(shares, squares) - _mean_product(mean, mean)
        outlook = outlook._replace(mean=mean, variance=variance)
        if outlook.predicted:
            outlook = outlook._replace(
                predicted=tuple(shares[0] * x for x in outlook.predicted),
                explained=shares[0] * shares[0] * outlook.explained,
                cross=shares[0] * outlook.cross,
            )
        groups.append(outlook)
    return Source(weight, tuple(groups), None), ()


def go_astray(
    total: Number,
    link: Link,
    source: Source,
    groups: tuple[Moments, ...],
    chance: Number,
    density: Number,
    variance: Number,
    ending: Number,
) -> Result:
    """The link ends on a stray spot, while the molecule moves on unseen."""
    term = _foreign_term(link, source.weight * chance, density, variance)
    level = source.factors.molecule if source.factors else 1
    means = tuple(
        tuple(mean - d for mean, d in zip(outlook.mean, axes, strict=True))
        for outlook, axes in zip(source.groups, link.displacement, strict=True)
    )
    variances = tuple(
        outlook.variance + level * (moments.before + moments.after + 2 * moments.shared)
        for outlook, moments in zip(source.groups, groups, strict=True)
    )
    mass = term.weight * link.weight_of_end(ending)
    return (Passing(mass, means, variances), total + mass), (term,)


def settle(
    entry: Entry,
    feeds: tuple[Feed, ...],
    link: Link,
    passing: Passing,
    groups: tuple[Moments, ...],
    factors: Factors | None,
    chance: Number,
) -> Result:
    """Add the term in which the molecule of a passing class is seen, and keeps its state."""
    level, spot = (factors.entering, factors.spot) if factors else (1, 1)
    parts = []
    for moments, means, variance, axes, relative in zip(
        groups, passing.mean, passing.variance, link.displacement, link.noise, strict=True
    ):
        noise = _point_noise(moments, relative, spot)
        residual = tuple(d - mean for d, mean in zip(axes, means, strict=True))
        before, after, shared = (level * x for x in moments[:3])
        parts.append((residual, variance + before + noise, after, shared, noise, factors and 0))
    entry, term = _enter(entry, passing.weight * chance, parts, factors)
    fed = []
    for feed, part, variance in zip(feeds, parts, term.variance, strict=False):
        pulls = [r * (1 / variance) for r in part[0]]
        curvature = term.weight * (1 / variance - _mean_product(pulls, pulls))
        pull = tuple(old + term.weight * new for old, new in zip(feed.pull, pulls, strict=True))
        cross = feed.cross + curvature * (part[3] - part[4])
        fed.append(Feed(pull, feed.curvature + curvature, cross))
    return (entry, tuple(fed)), (term,)


def _student(
    levels: Levels, priors: Any, noise_share: Number, square: Number, dims: int
) -> tuple[Number, Number, Number, Levels]:
    """A link whose variance is as uncertain as the levels are.

    Returns its density relative to the normal's peak, 1 / its degrees of freedom, the factor on its
    scale matrix, and the levels that it leaves. ``priors`` are their variances before any link.
    """
    shares = 1 - noise_share, noise_share
    pulls = [share * level.variance for share, level in zip(shares, levels, strict=True)]
    doubt = _dot(pulls, shares) + 1e-6
    tail = doubt / (2 + doubt)
    convexity = 0.5 * shares[0] * shares[1] * (levels.molecule.variance + levels.spot.variance)
    stretch = (1 + convexity) / (1 + tail)
    [shrink], _, height = _whiten([(0,) * dims], [stretch])
    surprise = np.log1p(tail * square * shrink)
    expected = 2 * tail
    if dims != 2:
        # The series of Γ((ν + 1) / 2) / (Γ(ν / 2) √(ν / 2)), and of the slope of its logarithm.
        height = height * (1 + tail * (-1 / 4 + tail * (1 / 32 + tail * (5 / 128 - tail / 48))))
        expected = tail * (1 + tail * (0.5 - tail * tail / 8))
    if dims == 3:
        height, expected = height * (1 + tail), expected + 2 * tail / (1 + tail)
    density = height * _decay(-0.5 * (1 / tail + dims) * surprise)
    shift = surprise - expected
    # Under a log-normal prior, a link that raises the level also says more about it.
    width = _dot(priors, [share * share for share in shares]) + 1e-6
    information = np.maximum(dims + 2 * shift / width, 0)
    shift, learnt = shift / doubt, information / (2 + information * doubt)
    updated = (
        Level(level.mean + pull * shift, level.variance - pull * pull * learnt)
        for level, pull in zip(levels, pulls, strict=True)
    )
    return density, tail, stretch, Levels(*updated)


def _regression(regressors: Any, residuals: Any, precisions: Any) -> tuple[Number, Number]:
    """The score and the information of a coefficient, from each group's regressor."""
    parts = list(zip(regressors, residuals, precisions, strict=True))
    return sum(_dot(x, r) * h for x, r, h in parts), sum(_dot(x, x) * h for x, _, h in parts)


def _learn_ratio(
    levels: Levels, groups: Any, residuals: Any, precisions: Any, weight: Number
) -> Levels:
    """What the residual's direction says: the filter's gain depends on motion against noise."""
    score, information = _regression([carry.slope for carry in groups], residuals, precisions)
    score = weight * score
    damping = 1 / (1 + information * (levels.molecule.variance + levels.spot.variance))
    return Levels(
        *(
            Level(
                mean + variance * damping * signed,
                variance - variance * variance * damping * information,
            )
            for (mean, variance), signed in zip(levels, (score, -score), strict=True)
        )
    )


def _bounded(mean: Number) -> Number:
    return np.minimum(np.maximum(mean, -_LARGEST_LEVEL), _LARGEST_LEVEL)


def _mix(first: Level, second: Level, share: Number) -> Level:
    """The normal with the moments of a mixture, in which ``first`` has that share."""
    apart, rest = first.mean - second.mean, 1 - share
    variance = share * (first.variance + rest * apart * apart) + rest * second.variance
    return Level(_bounded(second.mean + share * apart), np.minimum(variance, _WIDEST_LEVEL))


def _learn_exponent(
    exponent: Level, groups: Any, residuals: Any, precisions: Any, weight: Number
) -> Level:
    """A regression of the residual on the trail of earlier steps."""
    score, information = _regression([carry.trail for carry in groups], residuals, precisions)
    variance = exponent.variance / (1 + exponent.variance * information)
    mean = np.maximum(exponent.mean + variance * (weight * score), _EXPONENT_RANGE[0])
    return Level(np.minimum(mean, _EXPONENT_RANGE[1]), variance)


class _Staying(NamedTuple):
    """One group of the term that stays."""

    residual: tuple[Number, ...]
    precision: Number
    gain: Number
    mean: list[Number]
    reach: list[Number]  # Y + Q g
    share: Number  # of the collapsed class


def _modes(
    carry: Carry,
    law: Law,
    group: int,
    own: _Staying,
    feed: Feed,
    inverse: Number,
    mean: tuple[Number, ...],
    scales: tuple[Number, Number, Number],
) -> tuple[Any, Any, Any]:
    """G, Y and Q of the mixture of the term that stays with those that enter.

    ``scales`` are the factors of the level that stays and that enters, and 1 / that which follows.
    """
    drive, decay, (level, entering, per_next) = law.drive[group], law.decay, scales
    pushes = [c - f * x for c, f, x in zip(drive, decay, own.reach, strict=True)]
    gains = [level * own.precision * push for push in pushes]
    kept = [
        [f * g + k * r for g, r in zip(mode, own.residual, strict=True)]
        for mode, f, k in zip(carry.modes, decay, gains, strict=True)
    ]
    fed = [inverse * entering * c for c in drive]
    modes = tuple(
        tuple(own.share * g + c * pull for g, pull in zip(mode, feed.pull, strict=True))
        for mode, c in zip(kept, fed, strict=True)
    )

    def apart(mixed: Any, staying: Any, m: int) -> Number:
        return per_next * (
            _mean_product(mixed, modes[m]) - own.share * _mean_product(staying, kept[m])
        )

    cross = tuple(
        own.share * own.gain * push + inverse * drive[m] * feed.cross + apart(mean, own.mean, m)
        for m, push in enumerate(pushes)
    )
    explained = tuple(
        tuple(
            own.share * (decay[m] * decay[n] * old + gains[m] * pushes[n])
            + fed[m] * drive[n] * feed.curvature
            + apart(modes[n], kept[n], m)
            for n, old in enumerate(row)
        )
        for m, row in enumerate(carry.explained)
    )
    return modes, cross, explained


def _toward_speed(belief: Belief, law: Any, level: Number, dims: int) -> list[Any]:
    """For each group, what a run's speed adds to the mean and the variance of the next link.

    The filter takes the velocity for normal. One of fixed speed follows von Mises's law instead,
    whose mean length is near Amos's (1974) bound. A speed that varies lies between the two.
    """
    [span], shares = law.gain, [len(carry.mean) / dims for carry in belief.groups]
    size = level * _dot(shares, [drive for [drive] in law.drive]) * (1 / span) + 1e-12
    known = level * _dot(shares, [carry.explained[0][0] for carry in belief.groups])
    doubt = np.maximum(size - known, 1e-4 * size)
    square = sum(_dot(*carry.modes, *carry.modes) for carry in belief.groups)
    precision = dims * size * (1 / doubt)
    root = np.sqrt(square * precision * (1 / doubt) + (dims + 1) ** 2 / 4)
    stretch = precision / ((dims - 1) / 2 + root)
    weight = doubt / (doubt + law.looseness * dims * size)
    added = size - stretch * stretch * square / dims - doubt
    found = []
    for carry in belief.groups:
        # The carried position depends on the velocity too.
        lean = span + np.minimum(np.maximum(-level * carry.cross[0] * (1 / doubt), -0.5), 1)
        pull = weight * lean * (stretch - 1)
        found.append(([pull * g for g in carry.modes[0]], weight * lean * lean * added))
    return found


def _favour_the_run(staying: Number, entering: Number) -> tuple[Number, Number]:
    """The share of the run that goes on, and the factor on the sums of those that start.

    A fresh run may head anywhere, so even an unlikely one would blur a well-known velocity.
    """
    odds = (entering + 1e-22) / (staying + 1e-22)
    kept = np.exp(_RUN_POWER * np.log(np.minimum(odds, 1)))
    factor = kept / (staying + kept * entering + 1e-22)
    return 1 - entering * factor, factor


def stay(
    total: Number,
    entry: Entry,
    feeds: tuple[Feed, ...],
    link: Link,
    belief: Belief,
    law: Law,
    chance: Number,
    ending: Number,
    remembered: Level | None,
    reversion: tuple[Number, Number] | None,
    priors: tuple[Number, Number, Number] | None,
) -> Result:
    """The term in which the molecule stays, collapsed with those that enter into one belief.

    ``reversion`` is the spot level's correlation from point to point, and its fresh variance.
    ``priors`` are the variances of the two levels and of the exponent, before any link.
    """
    exponent = belief.exponent
    levels, dims = belief.levels, sum(map(len, link.displacement))
    level, spot = (np.exp(x.mean) for x in levels) if levels else (1, 1)
    noises: list[Any] = []
    reaches, residuals, variances = [], [], []
    groups = list(zip(belief.groups, law.groups, strict=True))
    for (carry, moments), axes, relative in zip(groups, link.displacement, link.noise, strict=True):
        reach = [y + x for y, x in zip(carry.cross, _times(carry.explained, law.gain), strict=True)]
        known = _dot(law.gain, carry.cross) + _dot(law.gain, reach)
        noise = _point_noise(moments, relative, spot)
        old_noise = None if carry.noise is None else carry.noise * spot
        variance = level * (carry.variance + moments.before - known) + (old_noise or 0)
        predicted = [
            mean + _dot(law.gain, [mode[axis] for mode in carry.modes])
            for axis, mean in enumerate(carry.mean)
        ]
        if exponent:
            predicted = [p + exponent.mean * h for p, h in zip(predicted, carry.trail, strict=True)]
            variance = variance + exponent.variance * _mean_product(carry.trail, carry.trail)
        noises.append((noise, old_noise))
        reaches.append(reach)
        residuals.append(tuple(d - p for d, p in zip(axes, predicted, strict=True)))
        variances.append(np.maximum(variance, _LEAST_VARIANCE) + noise)
    # The link's density may improve on the normal filter, whose own update stays linear.
    linear = residuals, [1 / variance for variance in variances]
    if law.looseness:
        parts: Any = list(
            zip(residuals, variances, _toward_speed(belief, law, level, dims), strict=True)
        )
        residuals = [tuple(a - b for a, b in zip(r, x[0], strict=True)) for r, _, x in parts]
        variances = [np.maximum(v + x[1], 0.25 * v) for _, v, x in parts]
    precisions, square, height = _whiten(residuals, variances)
    if levels and priors and exponent:
        parts = zip(noises, precisions, residuals, strict=True)
        noise_share = np.minimum(sum(sum(n) * h * (len(r) / dims) for n, h, r in parts), 1)
        density, tail, stretch, levels = _student(levels, priors[:2], noise_share, square, dims)
        seen = belief.groups, residuals, precisions, 1 / (1 + tail * square)
        levels, exponent = _learn_ratio(levels, *seen), _learn_exponent(exponent, *seen)
        old = belief.levels or levels
        change = levels.molecule.mean - old.molecule.mean - (levels.spot.mean - old.spot.mean)
        # The gain levels off as motion or noise takes over, which its slope does not know.
        change = change / np.sqrt(1 + change * change)
    else:
        density, tail, stretch = _decay(-0.5 * square), 0, 1
    prior = belief.weight * chance
    weight = prior * height * density
    term = Term(weight, prior, tail, tuple(residuals), tuple(v * stretch for v in variances))

    mass = weight + entry.weight + 1e-22
    inverse = 1 / mass
    share, carried = weight * inverse, []
    if law.looseness:
        share, inverse = _favour_the_run(weight, entry.weight)
    # What the collapse adds to a variance is absolute, so it is relative to the level that follows.
    molecule = levels and remembered and _mix(levels.molecule, remembered, share)
    per_next = np.exp(-molecule.mean) if molecule else 1
    for index, (carry, moments) in enumerate(groups):
        sums, residual, precision = entry.groups[index], linear[0][index], linear[1][index]
        gain, variance, kept = _correct(
            precision, level * moments.after, level * moments.shared, *noises[index]
        )
        own, slope, trail = [gain * r for r in residual], [], []
        if belief.exponent:
            push = _TRAIL_GAIN * (1 - noise_share)
            decay = _TRAIL_DECAY + push * belief.exponent.mean
            trail = [decay * h + push * r for h, r in zip(carry.trail, residual, strict=True)]
            turn = (level * moments.shared + gain * sum(noises[index])) * precision - gain
            slope = [turn * r - gain * j for r, j in zip(residual, carry.slope, strict=True)]
            own = [m + change * j for m, j in zip(own, slope, strict=True)]
        mean = tuple(share * m + inverse * s for m, s in zip(own, sums.mean, strict=True))
        added = share * _mean_product(own, own) + inverse * sums.square - _mean_product(mean, mean)
        variance = share * variance * (1 / level) + added * per_next
        noise = levels and share * kept * (1 / spot) + inverse * sums.noise
        memory: Any = (), (), ()
        if feeds:
            staying = _Staying(residual, precision, gain, own, reaches[index], share)
            scales = level, _expected(remembered) if remembered else 1, per_next
            memory = _modes(carry, law, index, staying, feeds[index], inverse, mean, scales)
        slopes = (tuple(share * x for x in part) for part in (slope, trail))
        carried.append(Carry._make([mean, variance, noise, *slopes, *memory]))
    if levels and molecule and reversion and entry.spot and exponent and priors:
        exponent = _mix(exponent, Level(0, priors[2]), share)
        own_mean, own_variance = levels.spot
        spot_mean = share * own_mean + inverse * entry.spot.mean
        second = share * (own_variance + own_mean * own_mean) + inverse * entry.spot.variance
        spot_variance = np.maximum(second - spot_mean * spot_mean, 0) * reversion[0] * reversion[0]
        levels = Levels(
            molecule,
            Level(
                _bounded(reversion[0] * spot_mean),
                np.minimum(spot_variance + reversion[1], _WIDEST_LEVEL),
            ),
        )
    mass = mass * link.weight_of_end(ending)
    return (Belief(mass, tuple(carried), levels, exponent), total + mass), (term,)


def thin(
    total: Number,
    weight: Number,
    level: Level | None,
    end_mark: Number,
    ending: Number,
    frailty: Frailty,
) -> Result:
    """Move the odds that a track ends here: up if it is young, or if its molecule is a fast one.

    The chances of all later terms share one factor, so they and the end still sum to one.
    """
    shift = frailty.offset + frailty.youth * np.maximum(end_mark, -end_mark)
    odds = np.exp(shift + frailty.level * level.mean if level else shift)
    goes_on = 1 / (1 + ending * (odds - 1))
    change = np.greater(end_mark, 0) * (odds * goes_on - 1) + np.greater(0, end_mark) * (
        goes_on - 1
    )
    # A molecule that is seen again is probably one of the slower.
    mean = level and level.mean - level.variance * frailty.level * ending * odds * goes_on
    return (weight * (1 + change), mean, total + weight * change), ()


def conclude(total: Number, live: Number, excess: Number | None) -> Result:
    """The link's log-likelihood, and the factor that makes the weights sum to one.

    Crowding changes what a link is, and not whether there is one, so its ``excess`` is taken out.
    """
    # The vector logarithm is finite even of NaN, so a filter that has overflowed is ruled out here.
    sound = np.greater(total, 0) * np.greater(1e30, total)
    return (live * (np.log(total / (excess or 1)) + (sound - 1) * _OVERFLOW_PENALTY), 1 / total), ()


def normalize(mass: Number, inverse: Number) -> Result:
    """No weight reaches zero, so products stay clear of slow denormal numbers."""
    return mass * inverse + 1e-10, ()


def add(total: Number, weight: Number, factor: Number) -> Result:
    return total + weight * factor, ()


def scale(weight: Number, factor: Number) -> Result:
    return weight * factor, ()


def remember(
    remembered: Level, own: Level, left: Number, inverse: Number, weight: Number
) -> Result:
    """The molecule's level in a state, given that it is not there now.

    It has just left the state, with the level that it had there, or it was elsewhere already.
    """
    return _mix(own, remembered, np.minimum(left * inverse / (1.00001 - weight), 1)), ()
