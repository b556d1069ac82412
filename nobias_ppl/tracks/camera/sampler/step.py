"""The PyMC step method of the camera model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from nobias_ppl.inference.model_graph import Point
from nobias_ppl.tracks.camera.kernels.moments import Camera
from nobias_ppl.tracks.camera.likelihood import CameraTracksRV, in_use
from nobias_ppl.tracks.camera.sampler import jumps, mode_proposals
from nobias_ppl.tracks.camera.sampler.mode_search import dispersed_start, survey
from nobias_ppl.tracks.camera.sampler.target import Space, State
from nobias_ppl.tracks.hdp.block import is_a
from nobias_ppl.tracks.hdp.track_step import TrackStep
from nobias_ppl.tracks.states.draws import Components

NOISE_FLOOR = 0.25
"""States are told apart by λ plus this share of σ², so two that the noise hides count as one."""
_SECOND_SURVEY = 20
_FEW_LINKS = 2000

_RECORDS = {
    "n_components": (),
    "frames": ("likelihood", "component"),
    "initial": ("component",),
    "transition": ("component", "next_component"),
    "variance": ("component", "axis"),
    "correlation": ("component",),
    **dict.fromkeys(Camera._fields[4:], ()),
}


class CameraStep(TrackStep):
    """Hamiltonian Monte Carlo and reversible jumps for models with ``CameraTracks`` likelihoods.

    It owns the sticky HDP, the state count, and every variable that the likelihoods' parameters
    are functions of, under whatever priors and Potentials the model gives them. Each chain draws
    its own dispersed start, so ``initvals`` has no effect on these.
    """

    name = "camera"
    default_tune_steps = 30
    first_draws = 250
    max_draws = 10_000
    stats_dtypes_shapes = {
        "sweeps": (int, []),
        "block_logp": (float, []),
        "hamiltonian_acceptance": (float, []),
        "jump_acceptance": (float, []),
        "split_merge_acceptance": (float, []),
        "birth_death_acceptance": (float, []),
    }

    def __init__(self, vars: Any = None, *, model: pm.Model | None = None) -> None:
        model = pm.modelcontext(model)
        self.space = space = Space(model)
        links = [likelihood.owner.op.links for likelihood in space.likelihoods]
        super().__init__(space.variables, model, space.hdp, links, _RECORDS)
        self.updates = {
            variable.name: "reversible jumps"
            + " and Hamiltonian Monte Carlo" * variable.dtype.startswith("float")
            for variable in space.variables
        }
        self.seconds_per_draw = 2e-3 + 3e-7 * space.n_links

    @classmethod
    def claims(cls, model: pm.Model) -> bool:
        return any(is_a(variable, CameraTracksRV) for variable in model.observed_RVs)

    @np.errstate(over="ignore", invalid="ignore")  # A trajectory that diverges is rejected.
    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        space, rng, memory = self.space, self.rng, self.memory
        before, iteration = space.evaluations, memory.get("iteration", 0)
        memory["iteration"] = iteration + 1
        space.take_in(point)
        state = space.from_point(point)
        if "charts" not in memory:
            memory["charts"], state = survey(space, dispersed_start(space, state, rng), rng)
        else:
            if len(memory["order"]) == state.n:
                state = space.reorder(state, memory["order"])
            state = space.sort(space.evaluate(state, gradient=True))
            # Hyperparameters that another step owns have left their starts by now.
            if self.tune and iteration == _SECOND_SURVEY and space.reads_others:
                memory["charts"], state = survey(space, state, rng)
        state, stats = self._sweep(state)
        memory["order"] = state.slots  # Saves the next step from evaluating again after its sort.
        stats |= {f"component_{name}": value for name, value in self._record(state).items()}
        stats |= {"sweeps": space.evaluations - before, "block_logp": state.log_density}
        return {**point, **space.to_point(state)}, [stats]

    def _sweep(self, state: State) -> tuple[State, dict[str, Any]]:
        space, rng, atlas = self.space, self.rng, self.memory["charts"]
        state, chance = mode_proposals.hamiltonian(space, state, atlas, rng, 0.1 * self.tune)
        stats = {"hamiltonian_acceptance": chance, "jump_acceptance": 0.0}
        for _ in atlas:
            state, old = mode_proposals.jump(space, state, atlas, rng), state
            stats["jump_acceptance"] += (state is not old) / len(atlas)
        # Blind moves are seldom accepted once there are many links, and cost as much as any.
        local = rng.random() < 0.1 + _FEW_LINKS / space.n_links
        for name, move in (
            ("split_merge", jumps.split_or_merge),
            ("birth_death", jumps.birth_or_death),
        ):
            state, old = (
                move(space, state, rng) if local and space.count is not None else state,
                state,
            )
            stats[f"{name}_acceptance"] = state is not old
        if local:
            state = jumps.flip_or_relabel(space, state, rng)
        return state, stats

    def _record(self, state: State) -> dict[str, Any]:
        """The likelihoods' parameters by component, averaged by the time that each observes."""
        length, slots = self.space.max_states, state.slots
        pairs = zip(self.space.data, state.cameras, strict=True)
        frames = np.array([data.draw_frames(camera, self.rng) for data, camera in pairs])
        record: dict[str, Any] = {
            "n_components": state.n,
            "frames": np.zeros((len(frames), length)),
        }
        record["frames"][:, slots] = frames
        shares = (frames + 1e-9) / (frames + 1e-9).sum(axis=0)
        overall = frames.sum(axis=1) / frames.sum()
        for name, values in zip(Camera._fields, zip(*state.cameras, strict=True), strict=True):
            if not _RECORDS[name]:
                record[name] = overall @ values
                continue
            mean = np.einsum("lk,lk...->k...", shares, values)
            record[name] = np.zeros(
                (length, length) if name == "transition" else (length, *mean.shape[1:])
            )
            record[name][(slots[:, None], slots) if name == "transition" else slots] = mean
        return record

    def components(self, records: xr.Dataset) -> tuple[Components, bool]:
        interval, floor = self.links[0].tracks.frame_interval, self.links[0].floor
        found = {str(name): array.to_numpy() for name, array in records.data_vars.items()}
        variance, error = found["variance"], np.abs(found["error"])
        shared = {
            "localization_error": error,
            "exposure": found["exposure"] * interval,
            "outlier_share": found["wrong_share"],
        }
        per_state = {}
        if found["correlation"].any(axis=-1).mean() > 0.5:
            # The states' own correlations take the place of blur.
            del shared["exposure"]
            q = 0.25 - (0.25 - found["exposure"][..., None] / 6) * np.exp(-found["correlation"])
            per_state["step_correlation"] = q / (1 - 2 * q)
        components = Components(
            variance + (NOISE_FLOOR * error**2 + floor)[..., None, None],
            variance / (2 * interval),
            found["frames"],
            found["transition"],
            per_state,
            shared,
        )
        return components, bool(np.ptp(variance, axis=-1).any())

    def monitored(self, aligned: xr.DataTree) -> dict[str, np.ndarray]:
        found = super().monitored(aligned)
        if found["D"].shape[-1] == 1 and "exposure" in found:
            # One state identifies only this combination of noise and blur.
            error, exposure = found.pop("localization_error"), found.pop("exposure")
            found["noise_minus_blur"] = error**2 - found["D"][..., 0] * exposure / 3
        return found

    def probabilities(
        self, draws: Iterator[tuple[dict[str, Any], np.ndarray]], n_states: int
    ) -> np.ndarray:
        cameras = (
            (
                in_use(record["n_components"], *(record[name] for name in Camera._fields)),
                states[:, : int(record["n_components"])],
            )
            for record, states in draws
        )
        return self.space.data[0].probabilities(cameras, n_states)
