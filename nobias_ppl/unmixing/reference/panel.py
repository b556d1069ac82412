"""The marker genes of a matrix and a reference, and what a first fit of them settles."""

from dataclasses import dataclass, field

import numpy as np
from scipy import stats

from nobias_ppl.unmixing.knowledge import Knowledge
from nobias_ppl.unmixing.reference.regression import (
    DEGREES,
    Fit,
    cauchy_slopes,
    marker_ranks,
    regress,
)
from nobias_ppl.unmixing.reference.unknown import unknown_types

MARKERS_A_TYPE = 40
# A reference with no more genes than this is a signature matrix, and all of them are markers.
SIGNATURE_GENES = 600
# Added before taking logs: this part of a typical marker's level, and this many reads.
FLOOR, FLOOR_READS = 0.1, 3
MAX_YIELD_SD = 0.6


@dataclass(frozen=True, eq=False)
class Panel:
    """The data and the fixed settings of the model with a reference.

    Levels are in units of a typical marker's, and logs are natural.

    Attributes:
        samples, types, markers: their names. Unknown types follow the known ones.
        signatures: (markers, types), scaled so that the mean sample's amounts sum to about one.
        mean_levels: (markers,) the log of the mean sample.
        brightness: (markers,) each one's log level in its highest type, centred.
        platform_doubt: (markers,) the reference's own error in the mean sample, in logs.
        levels: (samples, markers) logs, less the platform's and the covariates' effects.
        floors: (samples,) what was added before taking those logs.
        noise, gene_noise: (samples,) and (markers,). Their product is the error of a level.
        amounts: (types,) the first fit of the mean sample.
        relative: (samples, types) the first fit of each sample, over `amounts`.
        yield_sd: of the log of the signal that a unit of each type's RNA gives.
        design, activation_sd: (samples, effects) centred, and (effects, types) how far each effect
            may change a type's log yield.
        explained: (samples,) the log of the types' total amount, over the sample's size.
        gain_sd: the error that all of `explained` share, or None if the two files' units differ.
        fit: (samples,) the correlation of the markers' log levels with the reference's mixture.
        knowledge: what all this was made from.
        profiles: (genes, types) the reference, in the units of the matrix.
        reconstruction_error: the mean squared difference of the matrix from its first fit.
    """

    samples: list[str] = field(repr=False)
    types: tuple[str, ...]
    markers: list[str] = field(repr=False)
    signatures: np.ndarray = field(repr=False)
    mean_levels: np.ndarray = field(repr=False)
    brightness: np.ndarray = field(repr=False)
    platform_doubt: np.ndarray = field(repr=False)
    levels: np.ndarray = field(repr=False)
    floors: np.ndarray = field(repr=False)
    noise: np.ndarray = field(repr=False)
    gene_noise: np.ndarray = field(repr=False)
    amounts: np.ndarray
    relative: np.ndarray = field(repr=False)
    yield_sd: float
    design: np.ndarray = field(repr=False)
    activation_sd: np.ndarray = field(repr=False)
    explained: np.ndarray = field(repr=False)
    gain_sd: float | None
    fit: np.ndarray = field(repr=False)
    knowledge: Knowledge = field(repr=False)
    profiles: np.ndarray = field(repr=False)
    reconstruction_error: float


def yield_sd(gene_sd: np.ndarray) -> np.ndarray:
    """What distorts single genes by `gene_sd` may also distort the signal of a whole type."""
    return MAX_YIELD_SD * np.tanh(gene_sd / 0.25)


def panel_of(knowledge: Knowledge, counts: list[int]) -> Panel:
    """`counts` are the numbers of types to allow, known and unknown together."""
    known, expression, design = knowledge.reference, knowledge.expression, knowledge.gene_design
    assert known is not None
    sizes = knowledge.totals / np.exp(np.log(knowledge.totals).mean())
    values, depths = np.maximum(expression.values, 0) / sizes, expression.library_sizes
    read = np.zeros(len(sizes)) if depths is None else knowledge.totals / sizes / depths
    units = values.mean() / known.values.mean()
    profiles, n_known = known.values * units, len(known.types)
    whole = (expression.values.sum(axis=0) / knowledge.totals).mean() > 0.5
    most = counts[-1] if whole else counts[0]
    unknown = unknown_types(values, profiles, design, counts[0] - n_known, most - n_known)
    profiles = np.column_stack([profiles, unknown])
    error, spread = (
        np.column_stack([variance * units**2, 0 * unknown])
        for variance in (known.error, known.spread)
    )

    rows = np.arange(len(values))
    if len(rows) > SIGNATURE_GENES:
        faint = 0.3 * profiles.mean() + 10 * np.median(read)
        rows = np.unique(marker_ranks(profiles, 2 * np.sqrt(error), faint)[:, :MARKERS_A_TYPE])
    # The mean sample's amounts are to sum to about one, and a typical marker's level is to be one.
    gain = np.median(values[rows].mean(axis=1) / profiles[rows].mean(axis=1))
    typical = np.median(profiles[rows].max(axis=1))
    signatures, levels = profiles[rows] / typical, values[rows].T / (gain * typical)
    mean_levels = np.log(levels.mean(axis=0) + FLOOR)
    brightness = np.log(signatures.max(axis=1) + FLOOR)
    brightness -= brightness.mean()

    def doubt(variances: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        return np.sqrt(variances[rows] @ amounts**2) / typical / (signatures @ amounts + FLOOR)

    amounts, trend, platform_sd = np.full(profiles.shape[1], 1 / profiles.shape[1]), 0.0, 1.0
    even = amounts
    for _ in range(5):
        unsure = np.hypot(1, doubt(error, amounts) / platform_sd)
        logs = (mean_levels - trend * brightness)[None]
        (amounts,), (residuals,), (platform_sd,) = regress(
            logs, signatures, FLOOR, amounts[None], even, unsure
        )
        weights = brightness / (DEGREES * (platform_sd * unsure) ** 2 + residuals**2)
        trend += weights @ residuals / (weights @ brightness + 1)
    platform = mean_levels - np.log(signatures @ amounts + FLOOR)

    counted = FLOOR_READS * read[:, None] / (gain * typical)
    first, logs, gene_noise, effects = _fit_samples(
        (levels + FLOOR) / np.exp(platform),
        signatures,
        amounts,
        counted,
        design,
        doubt(spread, amounts),
    )
    signal = (signatures * amounts / (signatures @ amounts + FLOOR)[:, None]) ** 2
    chance = stats.t.var(DEGREES) * np.median(first.noise) ** 2 / len(sizes)
    activation = np.sqrt(np.maximum(effects**2 @ signal / signal.sum(axis=0) - chance, 0))

    mismatch = float(yield_sd(np.hypot(platform_sd, np.median(first.noise) / 2)))
    fitted = gain * profiles @ first.amounts.T
    total = first.amounts.sum(axis=1) * gain
    gain_sd: float | None
    if whole:
        explained, gain_sd = -np.log(_size_factors(values, fitted)), max(mismatch, 0.1)
    else:
        explained = np.log(total * units * sizes / knowledge.size_factors)
        # Only sequencing gives zeros, and a signature matrix from sequencing is per million.
        per_million = abs(np.log(np.median(knowledge.totals) / 1e6)) < 0.25
        gain_sd = mismatch if per_million and not known.values.all() else None
    on_platform = values.mean(axis=1, keepdims=True) / fitted.mean(axis=1, keepdims=True)
    observed, mixed = (np.log(a + FLOOR + counted) for a in (levels, first.amounts @ signatures.T))
    return Panel(
        samples=expression.samples,
        types=(*known.types, *(f"factor_{r}" for r in range(n_known, profiles.shape[1]))),
        markers=[expression.genes[row] for row in rows],
        signatures=signatures,
        mean_levels=mean_levels,
        brightness=brightness,
        platform_doubt=doubt(error, amounts),
        levels=logs,
        floors=FLOOR + counted[:, 0],
        noise=first.noise,
        gene_noise=gene_noise,
        amounts=amounts,
        relative=first.amounts / amounts,
        yield_sd=mismatch,
        design=design,
        activation_sd=yield_sd(activation / 2) / 2,
        explained=explained - max(explained.max(), 0),
        gain_sd=gain_sd,
        fit=_correlations(observed, mixed),
        knowledge=knowledge,
        profiles=profiles * total.mean(),
        reconstruction_error=float((((values - fitted * on_platform) * sizes) ** 2).mean()),
    )


def _fit_samples(
    levels: np.ndarray,
    signatures: np.ndarray,
    amounts: np.ndarray,
    counted: np.ndarray,
    design: np.ndarray,
    donors: np.ndarray,
) -> tuple[Fit, np.ndarray, np.ndarray, np.ndarray]:
    """The samples' first fit, their logs, each gene's noise, and the covariates' gene effects.

    `levels` (samples, markers) include the floor. A covariate changes the shares by as much as most
    of each type's markers agree on, and what is left is its effect on each gene.
    """
    found, gene_noise = np.tile(amounts, (len(levels), 1)), np.ones(len(signatures))
    effects = np.zeros((design.shape[1], len(signatures)))
    for _ in range(3 + 3 * len(effects[:1])):
        logs = np.log(levels / np.exp(design @ effects) + counted)
        fit = regress(logs, signatures, FLOOR + counted, found, amounts, gene_noise, rounds=4)
        found, gene_noise = fit.amounts, np.hypot(1, donors / np.median(fit.noise))
        slopes = signatures * (1 / (signatures @ found.T + FLOOR) @ found) / len(found)
        for p, column in enumerate(design.T):
            left = effects[p] + column @ fit.residuals / len(column)
            effects[p] = left - slopes @ cauchy_slopes(slopes, left)
    freedom = max(len(levels) - 1 - len(effects), 1)
    return fit._replace(noise=fit.noise * np.sqrt(len(levels) / freedom)), logs, gene_noise, effects


def _size_factors(values: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Each sample's level over its fit, in the genes that every sample is fitted to have most of.

    Those are expressed by cells of any type, so a ratio above one is RNA that no type explains.
    """
    least = fitted.min(axis=1)
    common = least >= np.quantile(least, 0.8)
    ratios = values[common] / fitted[common]
    return np.where(np.median(ratios, axis=0) > 0, np.median(ratios, axis=0), ratios.mean(axis=0))


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = (a - a.mean(axis=1, keepdims=True) for a in (first, second))
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (first * second).sum(axis=1) / np.maximum(lengths, 1e-12)
