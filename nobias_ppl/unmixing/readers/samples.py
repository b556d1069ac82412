"""Which columns of numbers are samples. Name and values must agree, or else the user decides."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from scipy.stats import rankdata

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.readers.column_evidence import (
    FEWEST_GENES,
    Evidence,
    is_combination,
    is_statistic,
    weigh,
)
from nobias_ppl.unmixing.readers.headings import Heading, read_headings

_MOST_GENES = 3000
_NUMBERS = ("two", "three", "four", "five", "six", "seven", "eight", "nine")
# A verdict is one of these, or else the reason for doubt.
_KEEP, _DROP = "keep", "drop"


def find_samples(names: Sequence[str], values: np.ndarray, keep: Collection[str]) -> list[int]:
    """The samples among the columns of (genes, columns) ``values``, where NaN is no number."""
    headings = read_headings(names)
    empty = np.isnan(values).mean(axis=0) > 0.5
    columns = [j for j, h in enumerate(headings) if h.text in keep or not (h.kind and empty[j])]
    plain = [j for j in columns if not headings[j].kind or names[j] in keep]
    plain = plain or [j for j in columns if not headings[j].sure]
    if not plain:
        return []
    _refuse_one_sample([headings[j] for j in plain if names[j] not in keep])
    expressed = np.flatnonzero(np.nan_to_num(values[:, plain]).any(axis=1))
    if not len(expressed):
        return plain
    values = np.nan_to_num(values[expressed[:: 1 + len(expressed) // _MOST_GENES]]).clip(
        -1e100, 1e100
    )

    verdicts = _bounds(headings, columns, plain, values)
    verdicts |= _second_measures(headings, [j for j in plain if j not in verdicts], values)
    plain = [j for j in plain if j not in verdicts]
    series = [j for j in plain if headings[j].in_series]
    has_series = len(series) >= max(3, 0.6 * len(plain))
    peers = series if has_series else plain
    evidence = weigh(values, peers)
    for j in (j for j in columns if j not in verdicts):
        heading = headings[j]
        if heading.kind == "summary":
            others = values[:, [k for k in plain if k != j]]
            computed = is_statistic(values[:, j], others) or is_combination(values[:, j], others)
            verdicts[j] = _DROP if computed else _summary(heading, evidence[j], len(values))
        elif heading.kind:
            verdicts[j] = _description(heading, evidence[j], len(values), has_series)
        elif len(values) < FEWEST_GENES or heading.pooled or empty[j]:
            verdicts[j] = _KEEP
        elif _may_be_added(j, heading, plain) and is_statistic(
            values[:, j], values[:, [k for k in peers if k != j]]
        ):
            verdicts[j] = "is computed from the other columns"
        else:
            verdicts[j] = _unremarkable(heading, evidence[j], has_series)
    verdicts |= {j: _KEEP for j in columns if names[j] in keep}
    if doubts := [
        f"{names[j]!r} {why}" for j, why in verdicts.items() if why not in (_KEEP, _DROP)
    ]:
        more = f"; and {len(doubts) - 8} more" if len(doubts) > 8 else ""
        raise InputError(
            f"cannot tell which columns are samples: {'; '.join(doubts[:8])}{more}. Give --keep "
            "NAME for a sample, or --drop NAME for annotation (in Python, keep= and drop=)."
        )
    return [j for j in columns if verdicts[j] == _KEEP]


def _description(heading: Heading, values: Evidence, n_genes: int, has_series: bool) -> str:
    """The verdict on a column that is named like a property of the genes."""
    unlike = values.other_shape or values.other_level
    doubt = "is named like annotation, but its values could be a sample's"
    if heading.sure:
        return doubt if values.related and not unlike else _DROP
    if values.related and (values.shallow or not values.other_shape):
        return _KEEP
    if values.shallow and not values.other_shape:
        return doubt
    # A cell type such as "GC B" may stand apart from the rest of a reference, too.
    apart = _stands_apart(values) and (has_series or heading.text.isalpha())
    return (
        _DROP if (apart and n_genes >= FEWEST_GENES) or (unlike and not values.related) else doubt
    )


def _summary(heading: Heading, values: Evidence, n_genes: int) -> str:
    """The verdict on a column that is named like a total or a mean, but is not exactly one."""
    if values.other_shape and not values.shallow and n_genes >= FEWEST_GENES:
        return _DROP
    if heading.sure:
        return "is named like a statistic, but was not computed from the other columns"
    return _unremarkable(heading, values, has_series=False) if n_genes >= FEWEST_GENES else _KEEP


def _unremarkable(heading: Heading, values: Evidence, has_series: bool) -> str:
    """The verdict on a column whose name does not speak against it."""
    odd_name = has_series and not heading.in_series
    unlike = values.other_shape or values.other_level
    if values.shallow or (heading.in_series and not (values.other_level and values.unrelated)):
        return _KEEP
    if (values.unrelated and unlike) or (odd_name and _stands_apart(values)):
        return "does not follow the genes' expression in the other columns"
    if odd_name and values.other_shape:
        return "holds another kind of number than the other columns"
    return _KEEP


def _stands_apart(values: Evidence) -> bool:
    """Longer genes have more reads, so a column of lengths is not quite unrelated to counts."""
    return values.peers_agree and (values.unrelated or (values.narrow and not values.related))


def _may_be_added(column: int, heading: Heading, plain: list[int]) -> bool:
    """People add their own statistics at either end of the samples."""
    return len(plain) > 3 and not heading.in_series and column in (*plain[:4], *plain[-4:])


def _refuse_one_sample(headings: list[Heading]) -> None:
    if len(headings) > 1 and all(h.measure != 1 and not h.sample for h in headings):
        ways = _NUMBERS[len(headings) - 2] if len(headings) < 10 else len(headings)
        raise InputError(
            f"this is one sample, quantified {ways} ways ({', '.join(h.text for h in headings)}). "
            "Join one of these columns from each sample's file into a table of genes × samples."
        )


def _bounds(
    headings: list[Heading], columns: list[int], plain: list[int], values: np.ndarray
) -> dict[int, str]:
    """Verdicts on the columns that give a sample's uncertainty, as ``S1_conf_lo`` does."""
    estimates = {headings[j].sample: j for j in plain if headings[j].bound_of is None}
    groups = defaultdict(list)
    for j in columns:
        if (sample := headings[j].bound_of) in estimates:
            groups[estimates[sample]].append(j)
    verdicts = {}
    for estimate, group in groups.items():
        excess = values[:, group] - values[:, [estimate]]
        below, above = (excess <= 0).all(axis=0), (excess >= 0).all(axis=0)
        for j, is_end in zip(group, (below | above) & below.any() & above.any(), strict=True):
            if is_end or headings[j].sure_bound:
                verdicts[j] = _DROP
            elif headings[j].kind:
                verdicts[j] = f"is named like the spread of {headings[estimate].text!r}"
    return verdicts


def _second_measures(
    headings: list[Heading], plain: list[int], values: np.ndarray
) -> dict[int, str]:
    """Verdicts on the columns that give a sample again, as ``S1_TPM`` does beside ``S1``.

    Any two samples rank the genes much alike. Two measures of one sample rank them the same, or
    differ by a factor for each gene, such as its length, which is the same in every sample.
    """
    groups, pairs = defaultdict(list), defaultdict(list)
    for j in plain:
        groups[headings[j].sample].append(j)
    for group in groups.values():
        best = min(group, key=lambda j: headings[j].measure)
        for j in (j for j in group if headings[j].measure > headings[best].measure):
            pairs[headings[best].measure, headings[j].measure].append((best, j))
    verdicts = {}
    for listed in pairs.values():
        first, second = (values[:, columns] for columns in np.transpose(listed))
        for (best, j), scaled in zip(listed, _are_rescaled(first, second), strict=True):
            own, other = rankdata(values[:, [best, j]], axis=0).T - (len(values) + 1) / 2
            alike = own @ other / max(np.linalg.norm(own) * np.linalg.norm(other), 1e-12)
            doubt = f"is named like a second measure of {headings[best].text!r}, but differs"
            verdicts[j] = _DROP if scaled or alike > 0.999 else doubt
    return verdicts


def _are_rescaled(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(samples,) whether ``second`` is ``first`` times a factor for the gene and for the sample.

    What is left must be under a fifth of the samples' own differences. Whole numbers on both sides
    are two counts, which no such factor relates.
    """
    seen = (first > 0) & (second > 0)
    genes = seen.sum(axis=1) > 1
    if not seen[genes].any(axis=0).all() or not (second % 1).any():
        return np.zeros(first.shape[1], dtype=bool)

    def scatter(positive: np.ndarray) -> np.ndarray:
        logs = np.log(np.where(seen, positive, np.nan)[genes])
        logs -= np.nanmedian(logs, axis=0)
        logs -= np.nanmean(logs, axis=1, keepdims=True)
        return np.nanmedian(np.abs(logs - np.nanmedian(logs, axis=0)), axis=0)

    return scatter(second / np.where(seen, first, 1)) < scatter(first) / 5
