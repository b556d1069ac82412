"""The bases of Ops that run one of our kernels."""

from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor.random.op import RandomVariable

from nobias_ppl.inference import step_assignment
from nobias_ppl.inference.pymc_internals import call_back_from_numba, offer_to_pm_sample

# Every model of ours imports this module before it can reach pm.sample.
offer_to_pm_sample(step_assignment.lacks_our_step, step_assignment.steps_for)


@call_back_from_numba
class KernelOp(Op):
    """An Op whose ``compute`` takes arrays and returns float64 arrays.

    A compiled graph calls back into ``compute`` instead of inlining the kernel. That costs
    microseconds a call, saves compiling the kernel into every graph, and means that PyTensor's
    cache can never hold an outdated kernel.
    """

    __props__: tuple[str, ...] = ()

    def output_ndims(self, inputs: list[Any]) -> list[int]:
        raise NotImplementedError

    def compute(self, *inputs: Any) -> list[Any]:
        raise NotImplementedError

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(value) for value in inputs]
        outputs = [
            pt.tensor(dtype="float64", shape=(None,) * n) for n in self.output_ndims(tensors)
        ]
        return Apply(self, tensors, outputs)

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        for storage, value, variable in zip(
            outputs, self.compute(*inputs), node.outputs, strict=True
        ):
            storage[0] = variable.type.filter(value, allow_downcast=True)


@call_back_from_numba
class NumpyRV(RandomVariable):
    """A random variable without batch dimensions, drawn by its ``rng_fn`` in NumPy."""

    dtype = "float64"
    step_method: str | None = None
    """For a likelihood, the step that samples its models, as ``"package.module:Class"``."""


def as_float(value: Any) -> Any:
    """A float64 tensor. PyTensor would keep a Python number such as 0.5 in float32."""
    return pt.as_tensor(value).astype("float64")
