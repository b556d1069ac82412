"""Tracks and states drawn where they lie, with y downward as in the movie."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D

from nobias_ppl.page.content import Plot, color, new_figure, number
from nobias_ppl.tracks.data import Tracks

_FIELD_STEPS = 6000
_EXAMPLES = 9
_EXAMPLE_STEPS = 150


def track_plot(
    tracks: Tracks, points: np.ndarray, probability: np.ndarray, names: Sequence[str]
) -> Plot:
    """``points`` (steps,) is where each step starts, and ``probability`` is (steps, states)."""
    labels, owner = probability.argmax(axis=1), tracks.track_of_point[points]
    xy = tracks.positions[:, :2]
    if tracks.dims == 1:
        xy = np.column_stack([tracks.frames * tracks.frame_interval, xy])
    segments = lambda steps: np.stack([xy[points[steps]], xy[points[steps] + 1]], axis=1)  # noqa: E731

    # Files are different fields of view, so only one is drawn.
    in_field = np.flatnonzero((tracks.files == tracks.files[owner[0]])[owner])
    order = np.random.default_rng(0).permutation(tracks.n_tracks)[owner[in_field]]
    shown = in_field[np.argsort(order, kind="stable")[:_FIELD_STEPS]]
    figure = new_figure(height=4.6)
    field, gallery = figure.subplots(1, 2)
    _draw(field, segments(shown), labels[shown], 0.6)
    whole = "All" if len(shown) == len(in_field) else f"{len(shown):,} of"
    pooled = " of the first file" if len(in_field) < len(points) else ""
    field.set_title(f"{whole} {len(in_field):,} steps{pooled}")

    lengths = np.bincount(owner)
    examples = [
        np.flatnonzero(owner == track)[:_EXAMPLE_STEPS]
        for track in _examples(lengths, owner, labels, probability.shape[1])
    ]
    pieces = [segments(steps) for steps in examples]
    if tracks.dims == 1:
        field.set(xlabel="Time (s)", ylabel="x (µm)")
        gallery.set(xlabel="Time from the track's start (s)", ylabel="Displacement (µm)")
        pieces = [piece - piece[0, 0] for piece in pieces]
    else:
        field.set(xlabel="x (µm)", ylabel="y (µm)")
        field.set_aspect("equal", adjustable="datalim")
        pieces = _arrange(gallery, pieces)
        field.invert_yaxis()
        gallery.invert_yaxis()
    _draw(gallery, np.concatenate(pieces), labels[np.concatenate(examples)], 1.0)
    gallery.set_title("Single tracks")
    states = range(probability.shape[1])
    figure.legend(
        [Line2D([], [], color=color(state), linewidth=3) for state in states],
        names,
        loc="outside lower center",
        ncols=min(len(states), 3),
    )
    caption = (
        "Each step has the colour of its most probable state; steps.csv has the probabilities. "
        "Gaps are left blank." + " The y axis runs downward, as in the movie." * (tracks.dims > 1)
    )
    if lengths.max() > _EXAMPLE_STEPS:
        caption += f" On the right, a track is drawn for at most {_EXAMPLE_STEPS} steps."
    drawn = np.concatenate([shown, *examples])
    numbers = pd.DataFrame(
        segments(drawn).reshape(-1, 4),
        columns=["x", "y", "next_x", "next_y"]
        if tracks.dims > 1
        else ["t", "x", "next_t", "next_x"],
    ).round(4)
    panel = np.where(np.arange(len(drawn)) < len(shown), "field", "single tracks")
    numbers = numbers.assign(state=labels[drawn], track=tracks.names[owner[drawn]], panel=panel)
    return Plot("tracks", figure, caption, numbers)


def density_plot(
    tracks: Tracks, points: np.ndarray, probability: np.ndarray, names: Sequence[str]
) -> Plot:
    """Where each state lives, in the first file. The tracks have at least two dimensions."""
    owner = tracks.track_of_point[points]
    in_field = (tracks.files == tracks.files[owner[0]])[owner]
    xy, weights = tracks.positions[points[in_field], :2], probability[in_field]
    low, span = xy.min(axis=0), np.ptp(xy, axis=0)
    pixel = span.max() / np.clip(np.sqrt(len(xy)) / 2, 12, 80) or 1.0
    counts = (span // pixel).astype(int) + 1
    edges = [start + pixel * np.arange(n + 1) for start, n in zip(low, counts, strict=True)]
    x, y = np.meshgrid(*(edge[:-1] + pixel / 2 for edge in edges))
    numbers, count = {"x": x.ravel(), "y": y.ravel()}, weights.shape[1]
    rows = math.ceil(count / 3)
    columns = math.ceil(count / rows)
    width = min(4.2, 9.0 / columns)
    figure = new_figure(
        width * columns, rows * (0.7 + 0.7 * width * np.clip(counts[1] / counts[0], 0.4, 1.3))
    )
    for state in range(count):
        axes = figure.add_subplot(rows, columns, state + 1)
        steps = np.histogram2d(xy[:, 0], xy[:, 1], edges, weights=weights[:, state])[0].T
        image = axes.imshow(
            steps,
            LinearSegmentedColormap.from_list("", ["white", color(state), "black"]),
            vmin=0,
            vmax=max(np.quantile(steps, 0.995), 1),
            extent=(edges[0][0], edges[0][-1], edges[1][-1], edges[1][0]),
            interpolation="none",
        )
        figure.colorbar(image, shrink=0.6, aspect=25)
        axes.set(title=names[state], xlabel="x (µm)", ylabel="" if state % columns else "y (µm)")
        numbers[f"steps_in_state_{state}"] = steps.ravel()
    caption = (
        f"Where each state lives{' in the first file' * (not in_field.all())}: its steps in each "
        f"square of {number(pixel, 2)} µm, with y downward as in the movie. One long stay makes a "
        "dark square by itself."
    )
    return Plot("state_maps", figure, caption, pd.DataFrame(numbers).round(4))


def _examples(lengths: np.ndarray, owner: np.ndarray, labels: np.ndarray, count: int) -> list[int]:
    """The longest tracks are mostly slow, so take in turn the most mixed and each state's best."""
    steps = np.bincount(owner * count + labels, minlength=len(lengths) * count).reshape(-1, count)
    scores = np.column_stack([lengths - steps.max(axis=1)] * (count > 1) + [steps])
    ranked = np.argsort(-scores, axis=0, kind="stable")[:_EXAMPLES].ravel()
    return [track for track in dict.fromkeys(ranked.tolist()) if lengths[track]][:_EXAMPLES]


def _arrange(axes: Axes, pieces: list[np.ndarray]) -> list[np.ndarray]:
    """Move tracks onto a grid, at one scale, with a scale bar."""
    boxes = np.array([(piece.min(axis=(0, 1)), piece.max(axis=(0, 1))) for piece in pieces])
    cell = 1.05 * np.ptp(boxes, axis=1).max() or 1.0
    columns = int(np.ceil(np.sqrt(len(pieces))))
    rows, places = np.divmod(np.arange(len(pieces)), columns)
    shifts = cell * np.column_stack([places, rows]) - boxes.mean(axis=1)
    bar, floor = 10 ** np.floor(np.log10(cell)), cell * (rows.max() + 0.6)
    axes.plot([0, bar], [floor, floor], color="black", linewidth=2, solid_capstyle="butt")
    axes.annotate(
        f"{number(bar)} µm", (bar, floor), (5, 0), textcoords="offset points", va="center"
    )
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()
    return [piece + shift for piece, shift in zip(pieces, shifts, strict=True)]


def _draw(axes: Axes, segments: np.ndarray, labels: np.ndarray, width: float) -> None:
    """One broken line a state is much quicker than one line a step. Slow states go on top."""
    broken = np.concatenate([segments, np.full((len(segments), 1, 2), np.nan)], axis=1)
    for state in np.unique(labels)[::-1]:
        line = broken[labels == state].reshape(-1, 2)
        axes.plot(*line.T, color=color(state), linewidth=width, solid_capstyle="round")
