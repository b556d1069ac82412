"""What differs between each condition and the first."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nobias_ppl.tracks.residence.classes import LEVEL, Classes, estimate_of

EFFECT_COLUMNS = (
    *("quantity", "class", "condition", "reference"),
    *("mean", "lower", "upper", "p_adjusted", "shift"),
)
_FEWEST_DRAWS = 20


class _Change(NamedTuple):
    """``draws`` are factors, or differences of shares. A lower bound leaves one side open."""

    quantity: str
    of_class: int | None
    draws: np.ndarray
    may_be_lower: bool = False
    may_be_higher: bool = False


def effect_records(conditions: list[Classes]) -> list[dict[str, Any]]:
    """All effects share 5% of false alarms, by Holm's method on the posterior's tails."""
    reference, *others = conditions
    records, tests = [], dict[tuple[str, bool, int | None], tuple[float, list[dict[str, Any]]]]()
    for other in others:
        for quantity, index, draws, may_be_lower, may_be_higher in _changes(reference, other):
            is_factor = quantity != "share_of_events"
            record: dict[str, Any] = {"quantity": quantity, "class": index}
            record |= {"condition": other.name, "reference": reference.name}
            record |= estimate_of(draws, is_factor) | {"p_adjusted": None, "shift": False}
            record |= {"lower": 0.0} if may_be_lower else {}
            record |= {"upper": np.inf} if may_be_higher else {}
            records.append(record)
            if min(reference.n_cells, other.n_cells) < 2 or not np.ptp(draws):
                continue
            below, above = np.mean(draws <= is_factor), np.mean(draws >= is_factor)
            tail = min(1, 2 * max(may_be_lower, below), 2 * max(may_be_higher, above))
            # A lone class's time is the mean, and two classes' shares mirror each other.
            same = other.n_classes == (1 if is_factor else 2)
            test = other.name, is_factor, None if same else index
            earlier, members = tests.get(test, (0.0, []))
            tests[test] = max(earlier, float(tail)), [*members, record]
    adjusted = 0.0
    for rank, (tail, members) in enumerate(sorted(tests.values(), key=lambda test: test[0])):
        adjusted = min(1.0, max(adjusted, (len(tests) - rank) * tail))
        for record in members:
            record |= {"p_adjusted": adjusted, "shift": adjusted < LEVEL}
    return records


def _changes(old: Classes, new: Classes) -> Iterator[_Change]:
    """Classes are paired in order, so only conditions with the same count have them compared."""
    both = old.chosen & new.chosen
    if old.n_classes == new.n_classes and both.sum() >= _FEWEST_DRAWS:
        factors, differences = new.time[both] / old.time[both], new.events[both] - old.events[both]
        for k in range(old.n_classes):
            yield _Change("residence_time", k, factors[:, k], old.hidden[k], new.hidden[k])
        for k in range(old.n_classes if old.n_classes > 1 else 0):
            yield _Change("share_of_events", k, differences[:, k])
    mean = new.mean_time / old.mean_time
    yield _Change("mean_residence_time", None, mean, any(old.hidden), any(new.hidden))
