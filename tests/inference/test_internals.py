"""What we rely on in the private parts of PyMC, PyTensor and numba. A new version may break it."""

import inspect
import warnings

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numba import njit

from nobias_ppl.inference import numba_internals, pymc_internals
from nobias_ppl.inference.ops import KernelOp, NumpyRV

SIGNATURES = {
    pymc_internals.get_default_tune_steps: "step tune",
    pymc_internals.make_initial_point_fns_per_chain: "model overrides jitter_rvs chains",
    pymc_internals.ValueGradFunction: "costs grad_vars extra_vars_and_values",
    pymc_internals.BlockedStep.setup_chain: "self rng tune draws",
    pymc_internals.compile_graph: "inputs outputs",
    pymc_internals.find_constants: "model",
    pymc_internals.find_observations: "model",
    pymc_internals.coords_and_dims_for_inferencedata: "model",
    numba_internals.populate_array: "array data shape strides itemsize meminfo",
    numba_internals.cgutils.get_or_insert_function: "module fnty name",
    numba_internals.FunctionCache.load_overload: "self sig target_context",
    numba_internals.FunctionCache.save_overload: "self sig data",
    numba_internals.IndexDataCacheFile: "cache_path filename_base source_stamp",
}


def test_signatures():
    for function, names in SIGNATURES.items():
        assert list(inspect.signature(function).parameters)[: len(names.split())] == names.split()


def test_a_function_can_do_without_reference_counts():
    def same(x):
        y = x[1:]
        return y[0]

    def counts(**options):
        function = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(same)
        function.compile("(float64[::1],)")
        return function.overloads[function.signatures[0]].target_context.enable_nrt

    assert counts()
    assert not counts(**numba_internals.WITHOUT_REFERENCE_COUNTS)


class Double(KernelOp):
    def output_ndims(self, inputs):
        return [0]

    def compute(self, x):
        return [2 * x]


def test_a_compiled_graph_calls_back_without_a_warning():
    x = pt.dscalar()
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert pytensor.function([x], Double()(x), mode="NUMBA")(4.0) == 8


def test_a_registered_density_and_start_reach_the_model():
    class ShiftedRV(NumpyRV):
        name, signature = "shifted", "()->()"

    @pymc_internals.register_logp(ShiftedRV)
    def logp(op, values, rng, size, centre, **_):
        return -abs(values[0] - centre)

    @pymc_internals.register_support_point(ShiftedRV)
    def start(op, variable, rng, size, centre):
        return centre + 1

    with pm.Model() as model:
        rng = pt.random.shared_rng(seed=0)
        model.register_rv(ShiftedRV()(3.0, rng=rng, return_next_rng=True)[1], "x")
    assert model.initial_point() == {"x": 4}
    assert model.compile_logp(mode="FAST_COMPILE")({"x": np.array(5.0)}) == -2


def test_pymc_still_chooses_for_models_that_are_not_ours():
    with pm.Model() as model:
        pm.Poisson("n", pm.HalfNormal("rate"))
    rate, count = model.value_vars
    assert pymc_internals.pymc_choice(model, [rate]) == {pm.Metropolis: [count]}
    chosen = pymc_internals.assign_step_methods(model)[1]
    assert chosen == {pm.NUTS: [rate], pm.Metropolis: [count]}


def test_nuts_has_the_stats_that_are_renamed():
    assert {*pymc_internals.ARVIZ_STAT_NAMES, "diverging"} <= set(pm.NUTS.stats_dtypes_shapes)
