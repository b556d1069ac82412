"""The sampling loop, on a step simple enough that only the loop can be at fault."""

import json

import arviz as az
import numpy as np
import pymc as pm
import pytest

import nobias_ppl as nb
from nobias_ppl.inference import checkpoint, sampling
from nobias_ppl.inference.block_step import BlockStep
from nobias_ppl.inference.diagnostics import diagnose


class Autoregression(BlockStep):
    """Keeps a standard normal, with the previous value in memory."""

    kind = "tracks"
    default_tune_steps = 30
    first_draws = 50
    stats_dtypes_shapes = {"sweeps": (int, []), "pair": (np.dtype((float, (2,))), [])}

    def __init__(self, vars=None, *, model=None, correlation=0.7):
        super().__init__([model["x"]], model)
        self.updates = {"x": "autoregression"}
        self.correlation = correlation

    def step(self, point):
        old = self.memory.get("last", np.array(0.0))
        new = np.array(
            self.correlation * old + self.rng.normal() * (1 - self.correlation**2) ** 0.5
        )
        self.memory["last"] = new
        return {**point, "x": new}, [{"sweeps": 2, "pair": np.array([old, new])}]

    def monitored(self, aligned):
        return {"x": aligned["posterior"]["x"].to_numpy()}


def run(correlation=0.7, with_nuts=False, **options):
    with pm.Model() as model:
        pm.Normal("x")
        if with_nuts:
            pm.Normal("y", 3)
    step = Autoregression(model=model, correlation=correlation)
    return nb.sample(model=model, step=step, progressbar=False, **{"cores": 1, **options})


def test_runs_until_converged():
    idata = run(random_seed=1)
    assert idata.attrs["converged"] == 1
    assert idata.attrs["min_ess_bulk"] >= 400
    assert idata.attrs["sweeps"] == 2 * 4 * (30 + idata.posterior.sizes["draw"])
    pairs = idata.sample_stats["pair"].to_numpy()
    np.testing.assert_array_equal(pairs[:, 1:, 0], pairs[:, :-1, 1])


def test_stops_at_the_cap_and_says_so():
    idata = run(0.999, random_seed=1, max_draws=200)
    assert idata.attrs["converged"] == 0
    assert idata.posterior.sizes["draw"] == 200


def test_a_hopeless_run_stops_early_unless_it_was_given_a_cap(monkeypatch):
    monkeypatch.setattr(Autoregression, "gives_up_from", 100)
    monkeypatch.setattr(Autoregression, "max_draws", 1000)
    assert 100 <= run(0.9999, random_seed=1).posterior.sizes["draw"] < 200
    assert run(0.9999, random_seed=1, max_draws=1000).posterior.sizes["draw"] == 1000
    assert run(0.5, random_seed=1).attrs["converged"]


def test_resumed_run_equals_an_uninterrupted_one(tmp_path, monkeypatch):
    options = {"with_nuts": True, "draws": 40, "tune": 30, "chains": 2}
    whole = run(random_seed=5, cores=2, **options)
    assert json.loads(whole.attrs["updates"]) == {"y": "NUTS", "x": "autoregression"}

    def save_then_stop(*arguments, save=checkpoint.save):
        save(*arguments)
        raise KeyboardInterrupt

    path = tmp_path / "checkpoint.npz"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sampling, "CHECKPOINT_SECONDS", 0.3)
        patch.setattr(checkpoint, "save", save_then_stop)
        run(random_seed=5, checkpoint=path, **options)
    with pytest.raises(nb.InputError, match="seed changed"):
        run(random_seed=6, checkpoint=path, **options)
    resumed = run(checkpoint=path, **options)
    assert resumed.posterior.to_dataset().equals(whole.posterior.to_dataset())
    assert resumed.attrs["seed"] == 5


def edited(centres=(0.0, 1.0), belief=1.0, data=(1.0, 2.0), bound=5, shift=0.0, square=False):
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("belief", belief * (x**2 if square else x))
        pm.Normal("seen", x + np.tile(centres, 1000).sum(), observed=np.array(data))
        pm.TruncatedNormal("bounded", x, upper=bound, observed=0.0)
        pm.CustomDist("own", x, logp=lambda value, x: -abs(value - x - shift), observed=0.0)
    return model


@pytest.mark.parametrize(
    "edit",
    [
        {"centres": (0.0, 1.0001)},
        {"belief": 2.0},
        {"square": True},
        {"data": (1.0, 3.0)},
        {"bound": 6},
        {"shift": 0.5},
    ],
    ids=str,
)
def test_a_checkpoint_notices_any_edit_to_the_model(tmp_path, edit):
    def resume(model):
        options = {"checkpoint": tmp_path / "run", "chains": 1, "progressbar": False}
        return nb.sample(5, model=model, step=Autoregression(model=model), **options)

    assert resume(edited()).posterior["x"].equals(resume(edited()).posterior["x"])
    with pytest.raises(nb.InputError, match="model changed"):
        resume(edited(**edit))


class WithOwnVariable(Autoregression):
    """Also owns ``y``, which it hardly moves, and does not mention it in ``monitored``."""

    label_dims = ("slot",)
    n_labels = 2

    def __init__(self, vars=None, *, model=None):
        model = pm.modelcontext(model)
        super().__init__(model=model, correlation=0)
        self.vars.append(model.rvs_to_values[model["y"]])
        self.updates["y"] = "creeping"

    def step(self, point):
        return super().step(point | {"y": point["y"] + 0.01 * self.rng.normal()})


@pytest.mark.parametrize(
    ("options", "unmonitored", "converged"),
    [
        ({}, (), False),
        ({"dims": "cell"}, (), False),
        ({"shape": 3}, (), False),
        ({"dims": "slot"}, (), True),
        ({"shape": 2}, (), True),
        ({}, ("y",), True),
    ],
)
def test_convergence_covers_what_our_step_owns_unless_it_is_labelled(
    options, unmonitored, converged
):
    with pm.Model(coords={"slot": range(2), "cell": range(2)}):
        pm.Normal("x")
        pm.Normal("y", **options)
        step = WithOwnVariable()
        step.unmonitored = unmonitored
        idata = nb.sample(500, step=step, cores=1, random_seed=0, progressbar=False)
    assert idata.attrs["converged"] == converged
    assert idata.attrs["slowest_quantity"] == ("x" if converged else "y")


def test_initvals_target_accept_and_a_generator():
    def sample(**options):
        with pm.Model():
            pm.Normal("x")
            pm.Normal("y")
            pm.HalfNormal("z")
            step = WithOwnVariable()
            idata = nb.sample(step=step, chains=2, cores=1, progressbar=False, **options)
        return idata, step

    options = {"draws": 300, "tune": 200, "initvals": [{"y": 50}, {"y": -50, "z": 2}]}
    careful, step = sample(random_seed=np.random.default_rng(3), target_accept=0.99, **options)
    assert (step.target_accept, step.given_start) == (0.99, {"y", "z"})
    np.testing.assert_allclose(careful.posterior["y"].mean("draw"), [50, -50], atol=2)
    bold, _ = sample(random_seed=np.random.default_rng(3), target_accept=0.5, **options)
    assert bold.posterior["x"].equals(careful.posterior["x"])
    assert bold.sample_stats["acceptance_rate"].mean() < 0.9
    assert careful.sample_stats["acceptance_rate"].mean() > 0.95
    for message, initvals in {"'w'": {"w": 1}, "prior is zero": {"z": -1}, "1 entr": [{}]}.items():
        with pytest.raises(nb.InputError, match=message):
            sample(initvals=initvals)


def test_sampling_leaves_the_settings_of_arviz_alone():
    with pm.Model(), az.rc_context({"plot.max_subplots": 40}):
        pm.Deterministic("many", pm.Normal("x") + np.arange(41))
        nb.sample(20, step=Autoregression(model=pm.modelcontext(None)), cores=1, progressbar=False)
        assert az.rcParams["plot.max_subplots"] == 40


def test_damaged_checkpoint_is_refused(tmp_path):
    (tmp_path / "checkpoint.npz").write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(nb.InputError, match="damaged"):
        run(checkpoint=tmp_path / "checkpoint.npz")


def test_diagnosis_skips_constants_and_sees_a_stuck_chain():
    draws = np.random.default_rng(0).normal(size=(4, 500))
    assert diagnose({"x": draws, "constant": np.ones((4, 500))}).converged
    draws[0] += 1
    assert not diagnose({"x": draws}).converged
    assert not diagnose({"x": np.repeat([[1.0], [2.0]], 500, axis=1)}).converged
