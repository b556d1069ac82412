"""How well a fit predicts tracks that it has not seen."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from nobias_ppl.errors import InputError
from nobias_ppl.tracks.camera.likelihood import CameraTracks, Setup
from nobias_ppl.tracks.camera.parameters import PARAMETERS, layout
from nobias_ppl.tracks.camera.track_ends import TrackEnds
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.links import Links
from nobias_ppl.tracks.paper.kernels.gaussian import log_emissions
from nobias_ppl.tracks.paper.kernels.hmm_reference import log_likelihoods
from nobias_ppl.tracks.states.draws import find_states

type Record = dict[str, np.ndarray]


def score_tracks(
    idata: xr.DataTree, tracks: Tracks, *, likelihood: str | None = None, draws: int = 1000
) -> pd.Series:
    """Each track's log predictive density under a fit, by the track's name.

    It is the logarithm of the track's likelihood, averaged over the posterior of the parameters and
    of the number of states. Displacements are in µm, and a track without one scores 0.

    Args:
        idata: a fit of ``CameraTracks`` or ``GaussianSteps``.
        likelihood: in a model with several, the name of the one under which to score.
        draws: the most draws to average over.
    """
    idata = find_states(idata)
    names = [name.removeprefix("states_") for name in idata.children if name.startswith("states_")]
    if names and likelihood not in names:
        raise InputError(f"The fit has several likelihoods. Give one of {names} as likelihood.")
    stored = idata["components"].to_dataset()
    if draws < 1:
        raise InputError(f"draws is {draws}: it must be at least 1.")
    if not {"kind", "covariance"} & set(stored) or "frame_interval" not in stored:
        raise InputError(
            "This fit does not record its emissions: it has nb.CustomSteps, or comes from version "
            "0.1. Use pm.compute_log_likelihood with a model of the new tracks, or fit again."
        )
    stored = stored.isel(likelihood=names.index(likelihood) if names and likelihood else 0)
    if np.any(stored.get("by_link", 0)):
        raise InputError(
            "This fit's switching depends on covariates, which only its model can read. Build that "
            "model on the new tracks, and use pm.compute_log_likelihood."
        )
    interval, dims = float(stored["frame_interval"][0, 0]), stored.sizes["axis"]
    if tracks.dims != dims or not np.isclose(tracks.frame_interval, interval, rtol=1e-3):
        raise InputError(
            f"The tracks are {tracks.dims}-D at {tracks.frame_interval:g} s a frame, and the fit "
            f"is {dims}-D at {interval:g} s. Score tracks that were recorded in the same way."
        )
    tracks = replace(tracks, frame_interval=interval)
    places = list(np.ndindex(stored.sizes["chain"], stored.sizes["draw"]))
    places = places[:: -(-len(places) // draws)]
    arrays = {str(name): array.data for name, array in stored.items()}
    records = ({name: values[at] for name, values in arrays.items()} for at in places)

    if "kind" in stored:
        links, seen = CameraTracks.links_of(tracks), f"tracks_{likelihood}" if names else "tracks"
        fitted = Tracks.from_dataset(idata[seen]) if seen in idata.children else tracks
        pieces = _camera(links, CameraTracks.links_of(fitted), stored, records)
    else:
        links = Links.from_tracks(tracks)
        pieces = _paper(links, records)
    owner = tracks.track_of_point[links.point[links.starts[:-1]]]
    total = np.full(tracks.n_tracks, -np.inf)
    for found in pieces:
        total = np.logaddexp(total, np.bincount(owner, found, tracks.n_tracks))
    scores = np.where(np.isin(np.arange(tracks.n_tracks), owner), total - np.log(len(places)), 0)
    return pd.Series(scores, pd.Index(tracks.names, name="track"), name="log_predictive_density")


def _paper(links: Links, records: Iterator[Record]) -> Iterator[np.ndarray]:
    for record in records:
        table = log_emissions(links.displacement, record["mean"], record["covariance"])
        yield log_likelihoods(table, links.starts, record["initial"], record["transition"])


def _camera(
    links: Links, fitted: Links, stored: xr.Dataset, records: Iterator[Record]
) -> Iterator[np.ndarray]:
    """The likelihood measures noise against a typical point of its tracks, which is the fit's."""
    places = layout(stored.sizes["slot"], stored.sizes["axis"], stored.sizes.get("node", 0))
    ends = None
    if stored["bleaching_rate"].any():
        own, known = TrackEnds.of(links), TrackEnds.of(fitted)
        shortest, gap_share = min(own.shortest, known.shortest), known.gap_share or own.gap_share
        ends = own._replace(shortest=shortest, gap_share=gap_share)
    setup = Setup.of(links, places, bool(np.ptp(stored["D"].data, axis=-1).any()), ends, False)
    noisier = _typical_error(links) / _typical_error(fitted)
    briefer = _typical_brevity(links) - _typical_brevity(fitted)
    lengths = np.linalg.norm(links.displacement, axis=1) * (links.span == 1)
    for record in records:
        factor = np.nan_to_num(noisier, nan=1) * np.exp(record["dimming"] * briefer)
        values = {name: record[name] for name in PARAMETERS if name in record}
        values["localization_error"] = factor * values["localization_error"]
        value = setup.in_use(record["n_components"], places.pack(values), np.empty(0))
        # A step beyond the tracker's reach rules out its own track, and must spare the others.
        beyond = lengths > record.get("search_radius", np.inf)
        packed = setup.packed
        if beyond.any():
            packed = packed.observing(links.displacement * ~beyond[:, None])
        lost = np.logical_or.reduceat(beyond, links.starts[:-1])
        yield np.where(lost, -np.inf, packed.by_piece(value))


def _typical_error(links: Links) -> float:
    errors = links.tracks.errors
    return np.nan if errors is None else float(np.median(errors[links.point[:, None] + [0, 1]]))


def _typical_brevity(links: Links) -> float:
    track = links.tracks.track_of_point[links.point]
    return float(np.median(1 / np.bincount(track)[track]))
