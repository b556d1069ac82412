"""Random simulated experiments, cut into states by our own models, on which pooling is fitted."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nobias_ppl.classifier.evidence import Evidence, Labelling, blind, gather_evidence
from nobias_ppl.classifier.kinds import ALPHA_RANGES, CLASS_TYPES, RADII, corral_alpha
from nobias_ppl.classifier.network import Weights, in_numpy
from nobias_ppl.classifier.pooling import FEWEST_STEPS
from nobias_ppl.classifier.training.examples import log_uniform
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit import approximate_fit, fit_tracks
from nobias_ppl.tracks.simulate.anomalous import Motion, simulate_mixture
from nobias_ppl.tracks.simulate.switching import simulate_tracks
from nobias_ppl.tracks.states.filmed_motion import FilmedMotion
from nobias_ppl.tracks.states.molecules import Molecules
from nobias_ppl.tracks.states.own_labels import own_probabilities

CUTS = ("camera", "paper", "known")
"""What cuts an experiment into states. Known parameters cost no fit, so they supply rare cases."""

# The shares of the classes among the states of three sorts of experiment, and those of the sorts.
_CLASS_SHARES = np.array(
    [(1, 0, 0, 0, 0, 0), (0.35, 0.25, 0.15, 0, 0, 0.25), (0.3, 0.15, 0.1, 0.15, 0.2, 0.1)]
)
_SORT_SHARES = (0.22, 0.38, 0.4)
_INTERVAL = 0.02


@dataclass(frozen=True)
class KnownState:
    """A state that has enough data to be judged, with the commonest true motion among its steps."""

    evidence: Evidence
    motion: Motion
    cut: str
    experiment: int


def known_states(
    seed: int, index: int, cut: str, weights: Weights | None = None
) -> list[KnownState]:
    """The states of one experiment. Those of a fit that finds the camera come again, blind."""
    rng = np.random.default_rng([seed, CUTS.index(cut), index])
    tracks, states, motions, error = draw_experiment(rng, cut)
    if cut == "known":
        stated = replace(tracks, localization_error=error * rng.lognormal(0, 0.15))
        labelling = _cut_by_known_parameters(stated, states, motions)
    else:
        told = tracks if rng.random() < 0.5 else blind(tracks)
        options: dict[str, Any] = {"draws": 20, "random_seed": int(rng.integers(2**31))}
        if cut == "camera":
            idata = approximate_fit(told, max_states=5, focal_depth="none", **options)
        else:
            idata = fit_tracks(told, model=cut, chains=1, progressbar=False, **options)
        labelling = Labelling.from_fit(idata)
    views = {cut: labelling}
    if labelling.tracks.exposure is not None:
        views[f"{cut}, blind"] = replace(labelling, tracks=blind(tracks))
    known = []
    for name, view in views.items():
        for state, evidence in enumerate(
            gather_evidence(view, in_numpy(weights) if weights else None)
        ):
            if evidence is not None and evidence.length.sum() >= FEWEST_STEPS:
                commonest = np.bincount(states[view.point[view.state == state]]).argmax()
                known.append(KnownState(evidence, motions[commonest], name, index))
    return known


def _cut_by_known_parameters(
    tracks: Tracks, states: np.ndarray, motions: list[Motion]
) -> Labelling:
    """The labels of a Gaussian model that has each state's true size of step and exponent."""
    point, count = tracks.steps, len(motions)
    squares = (np.diff(tracks.positions, axis=0)[point] ** 2).mean(axis=1)
    error, shutter = tracks.localization_error or 0.0, (tracks.exposure or 0) / _INTERVAL
    filmed, molecules = [], []
    for state, motion in enumerate(motions):
        size, exponent = 2 * motion.D * _INTERVAL, motion.alpha
        if motion.kind in ("CTRW", "confined") and (own := states[point] == state).any():
            size = max(squares[own].mean() - 2 * error**2, size / 100)
        exponent = 1.0 if motion.kind == "CTRW" else exponent
        axes = np.ones(tracks.dims)
        filmed.append(FilmedMotion("fractional", size, exponent, None, axes, error * axes, shutter))
        molecules.append(
            Molecules(np.full(tracks.n_tracks, size), np.full(tracks.n_tracks, exponent))
        )
    moves, joined = np.full((count, count), 0.1), point[:-1][np.diff(point) == 1]
    np.add.at(moves, (states[joined], states[joined + 1]), 1)
    chain = moves.sum(axis=1) / moves.sum(), moves / moves.sum(axis=1, keepdims=True)
    trusted, errors = np.ones(len(states), bool), np.ones(tracks.positions.shape)
    found = own_probabilities(tracks, trusted, errors, filmed, molecules, *chain)[point]
    return Labelling(tracks, point, found.argmax(axis=1), found.max(axis=1), count)


def draw_experiment(
    rng: np.random.Generator, cut: str
) -> tuple[Tracks, np.ndarray, list[Motion], float]:
    """Tracks, the true state of each point (points,), each state's motion, and a typical error."""
    count = int(rng.choice([1, 2, 3, 4], p=[0.12, 0.38, 0.33, 0.17]))
    D = 0.003 * np.cumprod(log_uniform(rng, 3, 100 if count < 3 else 20, count))
    length = int(log_uniform(rng, 6, 150))
    n_tracks = int(
        count**0.5 * log_uniform(rng, 1_000, 8_000 if cut == "camera" else 20_000) / length
    )
    geometric = length < 40 and rng.random() < 0.6
    switching = float(log_uniform(rng, 0.004, 0.15))
    exposure = _INTERVAL * rng.choice([0, 1, rng.random()], p=[0.3, 0.4, 0.3])
    # In units of the slowest step. Above 2, that state is as good as stuck.
    noise = rng.choice([0, log_uniform(rng, 0.15, 2), log_uniform(rng, 2, 10)], p=[0.2, 0.65, 0.15])
    dims = 1 if rng.random() < 0.06 else 2
    shared: dict[str, Any] = {
        "n_tracks": n_tracks,
        "frame_interval": _INTERVAL,
        "exposure": exposure,
        "dims": dims,
        "random_seed": rng,
    }
    classes = rng.choice(len(CLASS_TYPES), count, p=rng.choice(_CLASS_SHARES, p=_SORT_SHARES))
    motions = [_motion(rng, kind, value, dims) for kind, value in zip(classes, D, strict=True)]

    if any(motion.kind in ("CTRW", "LW") for motion in motions) or rng.random() < 0.15:
        lengths = np.minimum(rng.geometric(1 / length, n_tracks), 5 * length)
        tracks, states = simulate_mixture(
            motions, n_steps=lengths if geometric else length, switching=switching, **shared
        )
    else:
        exponent = np.array([motion.alpha if motion.kind == "FBM" else 1 for motion in motions])
        rates = switching / _INTERVAL / max(count - 1, 1) * log_uniform(rng, 0.4, 2.5, (count,) * 2)
        tracks, truth = simulate_tracks(
            D * _INTERVAL ** (1 - exponent),
            exponent=exponent,
            radius=np.sqrt(2 * D * _INTERVAL) * [motion.radius for motion in motions],
            spread=rng.uniform(0, 0.6, count) * (rng.random() < 0.3),
            rates=rates,
            n_steps=length,
            geometric_lengths=geometric,
            localization_error=0.0,
            missing=0.05 if rng.random() < 0.3 else 0.0,
            stray_spots=rng.uniform(0, 0.02) * (cut != "known" and rng.random() < 0.2),
            link_radius=5 * np.sqrt(2 * D[-1] * _INTERVAL),
            **shared,
        )
        states = truth.state

    # Real motion is not always isotropic, nor every spot equally bright.
    stretch = np.exp(rng.choice([0, 0.3], p=[0.8, 0.2]) * rng.standard_normal(dims))
    of_points, of_tracks = rng.uniform(0.1, 0.4, 2) * (rng.random(2) < 0.25)
    error = noise * np.sqrt(2 * D[0] * _INTERVAL)
    errors = error * rng.lognormal(0, of_tracks, tracks.n_tracks)[tracks.track_of_point]
    errors *= rng.lognormal(0, of_points, len(states))
    positions = rng.normal(tracks.positions * stretch, errors[:, None])
    return replace(tracks, positions=positions, exposure=exposure), states, motions, error


def _motion(rng: np.random.Generator, kind: int, D: float, dims: int) -> Motion:
    if CLASS_TYPES[kind] != "confined":
        return Motion(CLASS_TYPES[kind], D, rng.uniform(*ALPHA_RANGES[kind]))
    radius = log_uniform(rng, *RADII)
    return Motion("confined", D, float(corral_alpha(radius, dims)), float(radius))
