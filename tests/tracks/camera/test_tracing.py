"""Every operation that a formula may use, through the tape."""

import numpy as np
import pytest
from scipy import special

from nobias_ppl.tracks.camera.kernels.tracing import OPERATIONS, Tape, Trace


@pytest.mark.parametrize("name", [operation.ufunc for operation in OPERATIONS.values()])
def test_the_tape_gives_numpys_value_and_its_differences(name):
    function = getattr(np, name, None) or getattr(special, name)
    trace = Trace()
    x = np.array([2, 0.7])
    tape = Tape(trace, [function(*[trace.input(), trace.input()][: function.nin])])
    found, values = tape(x)
    assert found[0] == pytest.approx(float(function(*x[: function.nin])))
    slopes = [(tape(x + h)[0] - tape(x - h)[0])[0] / 2e-6 for h in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(tape.pullback(values, np.ones(1))[:2], slopes, atol=1e-6)


def test_any_other_operation_is_refused():
    with pytest.raises(TypeError, match="cannot call tanh"):
        np.tanh(Trace().input())
