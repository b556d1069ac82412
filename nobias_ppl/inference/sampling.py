"""``sample``: run the step methods in segments until the chains converge."""

import json
import os
import secrets
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset

from nobias_ppl import FORMAT_VERSION, __version__
from nobias_ppl.errors import ConvergenceWarning, InputError
from nobias_ppl.inference import checkpoint as checkpoints
from nobias_ppl.inference.block_step import BlockStep
from nobias_ppl.inference.diagnostics import MOST_DIVERGENT, Diagnosis, diagnose
from nobias_ppl.inference.fingerprint import digest, fingerprint
from nobias_ppl.inference.model_graph import Point
from nobias_ppl.inference.progress import ProgressBar
from nobias_ppl.inference.pymc_internals import (
    BlockedStep,
    CompoundStep,
    coords_and_dims_for_inferencedata,
    find_constants,
    find_observations,
    get_default_tune_steps,
    make_initial_point_fns_per_chain,
)
from nobias_ppl.inference.segment import Draws, Sampler, join
from nobias_ppl.inference.step_assignment import assign_steps, describe_updates
from nobias_ppl.inference.workers import Workers

if TYPE_CHECKING:
    from distributed import Client

CHECKPOINT_SECONDS = 20

StartValues = Mapping[str, np.ndarray | Sequence[float] | float | str]


def sample(
    draws: int | None = None,
    *,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    max_draws: int | None = None,
    model: pm.Model | None = None,
    step: BlockedStep | Sequence[BlockedStep] | None = None,
    target_accept: float | None = None,
    initvals: StartValues | Sequence[StartValues | None] | None = None,
    checkpoint: str | Path | None = None,
    client: "Client | None" = None,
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
        random_seed: a number, or a Generator from which one is drawn. The result records it.
        step: step methods to use before any are assigned.
        target_accept: the acceptance rate that NUTS and our Hamiltonian move are tuned to.
        initvals: starting values by variable, for all chains or as a list with one for each.
        checkpoint: a file that holds the run's progress. The run resumes from it if it exists.
        client: a ``dask.distributed.Client`` on which to run the chains.
        mp_ctx: the way to start processes, as in ``pm.sample``. Once TensorFlow is loaded, a fork
            is replaced by a spawn.
        settings, input_checksum: recorded in the result, and checked against a checkpoint.

    Returns:
        InferenceData. Its ``attrs`` hold ``converged``, the diagnostics, and as JSON the
        ``unsettled`` quantities and the ``updates`` that the variables got. A run that has not
        converged also raises a ``ConvergenceWarning``.
    """
    if isinstance(random_seed, np.random.Generator):
        random_seed = int(random_seed.integers(2**31))
    least = {"draws": 1, "tune": 0, "chains": 1, "cores": 1, "seed": 0, "max_draws": 1}
    for name, value in zip(
        least, (draws, tune, chains, cores, random_seed, max_draws), strict=True
    ):
        if value is not None and value < least[name]:
            raise InputError(f"{name} is {value}: it must be at least {least[name]}.")
    if target_accept is not None and not 0 < target_accept < 1:
        raise InputError(f"target_accept is {target_accept}: it must lie between 0 and 1.")
    nuts_options = {} if target_accept is None else {"target_accept": target_accept}
    model = pm.modelcontext(model)
    seed = secrets.randbits(31) if random_seed is None else int(random_seed)
    points, given = _starting_points(model, initvals, chains, seed)
    steps = assign_steps(model, step, points[0], **nuts_options)
    ours: BlockStep = steps[-1]
    ours.given_start = frozenset(name for start in given for name in start)
    tune = get_default_tune_steps(CompoundStep(steps), tune)
    cap = draws or max_draws or ours.max_draws
    stored = [v.name for v in model.unobserved_RVs if v.name not in ours.hidden]
    sampler = Sampler(model, steps, tune, stored)
    lengths = {"draws": draws, "tune": tune, "chains": chains, "max_draws": cap}
    settings = (settings or {}) | lengths | nuts_options
    updates = describe_updates(model, steps)

    path = None if checkpoint is None else Path(checkpoint)
    first = sampler.start(points, seed, warm=not (path and path.exists()))
    run = checkpoints.Run(seed, first, draws or min(ours.first_draws, cap))
    identity = settings | {"input": input_checksum, "version": __version__, "variables": stored}
    if path:
        identity |= {
            "model": fingerprint(model),
            "step": updates,
            "target_accept": target_accept,
            "initvals": digest(given).hex(),
        }
    if path and path.exists():
        wanted = identity if random_seed is None else identity | {"seed": seed}
        run = checkpoints.load(path, run, wanted)
    cores = min(chains, cores or _usable_cores())
    pace = ours.seconds_per_draw * chains / cores

    with (
        Workers(sampler.advance, cores, mp_ctx) as workers,
        ProgressBar(f"Sampling {chains} chains", progressbar) as bar,
    ):
        while True:
            while (done := run.chains[0].iteration) < tune + run.goal:
                bar.aim(chains * done, chains * (tune + run.goal))
                length = tune + run.goal - done
                if path:
                    length = min(length, max(1, int(CHECKPOINT_SECONDS / pace)))
                tasks, began = [(chain, length) for chain in run.chains], time.perf_counter()
                if client is None:
                    results = workers.map(tasks, bar.advance)
                else:
                    results = sampler.advance_on(client, tasks)
                    bar.advance(chains * length)
                pace = (time.perf_counter() - began) / length
                run.seconds += pace * length
                run.chains = [chain for _, chain in results]
                _keep(run, join([new for new, _ in results], axis=0), warm_up=max(0, tune - done))
                if path:
                    checkpoints.save(path, run, identity | {"seed": run.seed})
            aligned = ours.align(_inference_data(model, run.draws))
            quantities = _monitored(model, ours, aligned, run.draws["posterior"])
            diagnosis = diagnose(quantities)
            unsettled = [*diagnosis.unsettled, *(() if ours.agrees(aligned) else ours.agreed_on)]
            hopeless = run.goal >= ours.gives_up_from and run.goal * diagnosis.shortfall > 2 * cap
            if not unsettled or run.goal >= cap or (hopeless and not max_draws):
                break
            run.goal = min(cap, int(run.goal * np.clip(1.1 * diagnosis.shortfall, 1.25, 1.6)) + 1)

    # More draws would not mend divergences, so the loop does not wait for them.
    divergent = float(np.mean(run.draws["sample_stats"].get("diverging", 0)))
    if divergent > MOST_DIVERGENT:
        unsettled = ["diverging", *ours.agreed_on, *quantities]
    if unsettled := list(dict.fromkeys(unsettled)):
        warnings.warn(
            f"The chains have not converged: R-hat is {diagnosis.max_rhat:.3g}, bulk ESS is "
            f"{diagnosis.min_ess_bulk:.0f}, and {divergent:.1%} of the draws diverged. "
            f"Unsettled: {', '.join(unsettled)}.",
            ConvergenceWarning,
            stacklevel=2,
        )
    result = ours.finish(aligned)
    result.attrs.update(
        _provenance(run, diagnosis),
        kind=ours.kind,
        converged=int(not unsettled),
        unsettled=json.dumps(unsettled),
        settings=json.dumps(settings),
        input_checksum=input_checksum,
        updates=json.dumps(updates),
    )
    return result


def _starting_points(
    model: pm.Model, initvals: Any, chains: int, seed: int
) -> tuple[list[Point], list[dict[str, Any]]]:
    """Each chain's first point, and ``initvals`` as a list of values by the variables' names."""
    shared = initvals is None or isinstance(initvals, Mapping)
    given = [
        {getattr(key, "name", key): value for key, value in (start or {}).items()}
        for start in ([initvals] if shared else initvals)
    ]
    if not shared and len(given) != chains:
        raise InputError(f"initvals has {len(given)} entries for {chains} chains. Give one each.")
    free = [variable.name for variable in model.free_RVs]
    if unknown := sorted({name for start in given for name in start} - set(free)):
        raise InputError(f"initvals names {unknown}, but the model's free variables are {free}.")
    makers = make_initial_point_fns_per_chain(
        model=model, overrides=given[0] if shared else given, jitter_rvs=set(), chains=chains
    )
    points = [{k: np.array(v) for k, v in make(seed).items()} for make in makers]
    for point in points:
        for variable in (model[name] for start in given for name in start):
            if not np.isfinite(point[model.rvs_to_values[variable].name]).all():
                raise InputError(f"initvals puts '{variable.name}' where its prior is zero.")
    return points, given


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


def _monitored(
    model: pm.Model, ours: BlockStep, aligned: xr.DataTree, posterior: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The step's quantities, and each free variable that carries no label.

    Our step judges its own discrete variables: a count that seldom moves has no R-hat to speak of.
    """
    quantities = ours.monitored(aligned)
    for variable in model.free_RVs:
        name = variable.name
        if name in posterior and (name not in ours.updates or variable.dtype.startswith("float")):
            dims = model.named_vars_to_dims.get(name) or (None,) * variable.ndim
            if ours.watches(name, dims, posterior[name].shape[2:]):
                quantities.setdefault(name, posterior[name])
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
