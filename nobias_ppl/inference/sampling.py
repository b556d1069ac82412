"""``sample``: run ``pm.sample`` in segments until the chains converge."""

import hashlib
import json
import os
import secrets
import time
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations
from pymc.sampling.mcmc import get_default_tune_steps
from pymc.step_methods.compound import CompoundStep
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from nobias_ppl import FORMAT_VERSION, __version__
from nobias_ppl.errors import InputError
from nobias_ppl.inference import checkpoint as checkpoints
from nobias_ppl.inference.block_step import BlockStep
from nobias_ppl.inference.diagnostics import Diagnosis, diagnose
from nobias_ppl.inference.segment import Draws, Sampler, join
from nobias_ppl.inference.step_assignment import assign_steps, describe_updates

CHECKPOINT_SECONDS = 20


def sample(
    draws: int | None = None,
    *,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: int | None = None,
    progressbar: bool = True,
    max_draws: int | None = None,
    model: pm.Model | None = None,
    step: Any = None,
    checkpoint: str | Path | None = None,
    client: Any = None,
    mp_ctx: str | None = None,
    settings: dict[str, Any] | None = None,
    input_checksum: str = "",
) -> xr.DataTree:
    """Sample a model that holds one of our likelihoods.

    Our step method takes its block, and NUTS the other variables. The draws depend on the seed,
    and not on ``cores``, ``client`` or interruptions.

    Args:
        draws: draws of each chain. By default the run goes on until R-hat is at most 1.01 and
            bulk ESS at least 400, or until ``max_draws``.
        tune: warm-up iterations of each chain. The default is the step methods' own.
        step: step methods to use before any are assigned.
        checkpoint: a file that holds the run's progress. The run resumes from it if it exists.
        client: a ``dask.distributed.Client`` on which to run the chains.
        mp_ctx: the way to start processes, as in ``pm.sample``.
        settings, input_checksum: recorded in the result, and checked against a checkpoint.

    Returns:
        InferenceData. Its ``attrs`` hold ``converged``, the diagnostics, and ``updates``: JSON
        that names the update which each variable got.
    """
    least = {"draws": 1, "tune": 0, "chains": 1, "cores": 1, "seed": 0, "max_draws": 1}
    for name, value in zip(
        least, (draws, tune, chains, cores, random_seed, max_draws), strict=True
    ):
        if value is not None and value < least[name]:
            raise InputError(f"{name} is {value}: it must be at least {least[name]}.")
    model = pm.modelcontext(model)
    steps = assign_steps(model, step)
    ours: BlockStep = steps[-1]
    tune = get_default_tune_steps(CompoundStep(steps), tune)
    cap = draws or max_draws or ours.max_draws
    stored = [v.name for v in model.unobserved_RVs if v.name not in ours.hidden]
    sampler = Sampler(model, steps, tune, stored)
    settings = {
        **(settings or {}),
        "draws": draws,
        "tune": tune,
        "chains": chains,
        "max_draws": cap,
    }
    seed = secrets.randbits(31) if random_seed is None else int(random_seed)
    path = None if checkpoint is None else Path(checkpoint)
    first = sampler.start(seed, chains, warm=not (path and path.exists()))
    run = checkpoints.Run(seed, first, draws or min(ours.first_draws, cap))

    identity = {**settings, "input": input_checksum, "version": __version__, "variables": stored}
    if path:
        identity["model"] = _fingerprint(model)
    if path and path.exists():
        wanted = identity if random_seed is None else {**identity, "seed": seed}
        run = checkpoints.load(path, run, wanted)
    cores = min(chains, cores or _usable_cores())
    pace = ours.seconds_per_draw * chains / cores

    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), disable=not progressbar) as progress:
        bar = progress.add_task(f"Sampling {chains} chains")
        while True:
            while (done := run.chains[0].iteration) < tune + run.goal:
                progress.update(bar, total=chains * (tune + run.goal), completed=chains * done)
                length = tune + run.goal - done
                if path:
                    length = min(length, max(1, int(CHECKPOINT_SECONDS / pace)))
                began = time.perf_counter()
                if client is None:
                    new, run.chains = sampler.advance(
                        run.chains,
                        length,
                        cores=cores,
                        mp_ctx=mp_ctx,
                        callback=lambda **_: progress.advance(bar),
                    )
                else:
                    new, run.chains = sampler.advance_on(client, run.chains, length)
                pace = (time.perf_counter() - began) / length
                run.seconds += pace * length
                _keep(run, new, warm_up=max(0, tune - done))
                if path:
                    checkpoints.save(path, run, {**identity, "seed": run.seed})
            aligned = ours.align(_inference_data(model, run.draws))
            diagnosis = diagnose(_monitored(model, ours, aligned))
            converged = diagnosis.converged and ours.agrees(aligned)
            if converged or run.goal >= cap:
                break
            run.goal = min(cap, int(run.goal * np.clip(1.1 * diagnosis.shortfall, 1.3, 2.5)) + 1)
        progress.update(bar, completed=chains * (tune + run.goal))

    result = ours.finish(aligned)
    result.attrs.update(
        _provenance(run, diagnosis),
        kind=ours.kind,
        converged=int(converged),
        settings=json.dumps(settings),
        input_checksum=input_checksum,
        updates=json.dumps(describe_updates(model, steps)),
    )
    return result


def _fingerprint(model: pm.Model) -> str:
    """SHA-256 of the model's printed form and its data."""
    digest = hashlib.sha256(model.str_repr().encode())
    for _, values in sorted((find_observations(model) | find_constants(model)).items()):
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def _usable_cores() -> int:
    """The cores that this process may use, which on a cluster node are not all of them."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _keep(run: checkpoints.Run, new: Draws, warm_up: int) -> None:
    run.sweeps += int(new["sample_stats"]["sweeps"].sum())
    kept = {group: {k: v[:, warm_up:] for k, v in arrays.items()} for group, arrays in new.items()}
    run.draws = join([run.draws, kept], axis=1) if run.draws else kept


def _inference_data(model: pm.Model, draws: Draws) -> xr.DataTree:
    coords, dims = coords_and_dims_for_inferencedata(model)
    labels = {"coords": coords, "dims": dims, "inference_library": pm}
    groups = {group: dict_to_dataset(arrays, **labels) for group, arrays in draws.items()}
    groups["observed_data"] = dict_to_dataset(find_observations(model), sample_dims=[], **labels)
    if constants := find_constants(model):
        groups["constant_data"] = dict_to_dataset(constants, sample_dims=[], **labels)
    return xr.DataTree.from_dict(groups)


def _monitored(model: pm.Model, ours: BlockStep, aligned: xr.DataTree) -> dict[str, np.ndarray]:
    """The step's quantities, and those variables of other steps that carry no label."""
    quantities = ours.monitored(aligned)
    for variable in model.free_RVs:
        if variable.name not in ours.updates and variable.name in aligned["posterior"]:
            array = aligned["posterior"][variable.name]
            if not set(array.dims) & set(ours.label_dims):
                quantities.setdefault(variable.name, array.to_numpy())
    return quantities


def _provenance(run: checkpoints.Run, diagnosis: Diagnosis) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "seed": run.seed,
        "max_rhat": diagnosis.max_rhat,
        "min_ess_bulk": diagnosis.min_ess_bulk,
        "slowest_quantity": diagnosis.worst,
        "sweeps": run.sweeps,
        "sampling_seconds": run.seconds,
    }
