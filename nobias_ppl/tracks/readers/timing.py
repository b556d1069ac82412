"""What a column of times says about frames and the frame interval."""

import numpy as np

from nobias_ppl.errors import InputError

# How far, in frames, rounding and jitter may move a time stamp's difference from the next.
_JITTER = 0.3
# A long wait may be off by this share of its length.
_SLACK = 0.1
_MOST_UNEVEN = 0.25


def frames_from_times(
    tracks: np.ndarray, times: np.ndarray, second: float, interval: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Frame numbers for spots sorted by track and time. The shortest usual wait is one frame.

    Args:
        second: one second, in the unit of the times.
        interval: the user's frame interval in seconds, which settles waits that vary widely.

    Returns:
        The frames, and for each spot but the last whether the wait after it fits no whole number
        of frames, as some of MINFLUX's do.
    """
    within = np.diff(tracks) == 0
    waits = np.diff(times) * within
    positive = waits[waits > 0]
    if not len(positive):
        return np.zeros(len(times)), np.zeros_like(within)
    shortest = np.quantile(positive, 0.05, method="lower")
    step = positive[positive < 1.5 * shortest].mean()
    if (times % 1 == 0).all() and positive.min() == 1:
        step = 1.0
    counts, uneven = _in_frames(waits, step)
    regular = uneven.sum() <= _MOST_UNEVEN * len(positive)
    if not regular and interval is not None:
        step = interval * second
        counts, uneven = _in_frames(waits, step)
        regular = ((counts == 1) & ~uneven).sum() > 0.1 * len(positive)
    if not (regular and np.abs(times).max() < 1e15 * step):
        raise InputError(
            "has no frame column, and its times are not evenly spaced. Add frame numbers, or name "
            "their column with --columns frame=NAME. If the waits vary, as MINFLUX's do, give the "
            f"shortest usual one as --frame-interval {shortest / second:.4g}: tracks are then cut "
            "at each wait that is no multiple of it."
        )
    elapsed = np.append(0, np.cumsum(counts))
    first = np.flatnonzero(np.append(True, ~within))
    # The long spans give the step more exactly, which the frame of a late start needs.
    step = waits[~uneven].sum() / counts[~uneven].sum()
    starts = (times[first] / step).round() - elapsed[first]
    return elapsed + np.repeat(starts, np.diff([*first, len(times)])), uneven


def _in_frames(waits: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Each wait as a whole number of frames, and whether it misses that number."""
    with np.errstate(over="ignore", invalid="ignore"):
        counts = np.maximum((waits / step).round(), waits > 0)
        return counts, ~(np.abs(waits / step - counts) <= np.maximum(_JITTER, _SLACK * counts))


def time_per_frame(
    frames: np.ndarray, times: np.ndarray, links: np.ndarray, notes: list[str]
) -> float | None:
    """The mean time a frame along the links. None, with a note, if the times are irregular."""
    with np.errstate(over="ignore", invalid="ignore"):
        waits = times[links[:, 1]] - times[links[:, 0]]
    known = np.abs(waits) < 1e15
    spans, waits = (frames[links[:, 1]] - frames[links[:, 0]])[known], waits[known]
    if not len(waits) or waits.sum() <= 0:
        return None
    step = waits.sum() / spans.sum()
    if np.mean(np.abs(waits / spans - step) > _JITTER * step) > 0.05:
        notes.append("Its times do not advance evenly with its frames, and are not used.")
        return None
    return float(f"{step:.7g}")
