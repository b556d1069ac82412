"""Where the camera step cannot honour a model, it names the variable and the way out."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import nobias_ppl as nb
from tests.tracks.small import random_walks

TRACKS = random_walks([6, 6])


def hdp(weights=None, suffix="", **options):
    weights = nb.StateWeights(f"weights{suffix}", 1, 3) if weights is None else weights
    return {
        "initial": nb.InitialStates(f"initial{suffix}", weights, 1, **options),
        "transition": nb.StickyTransitions(f"transition{suffix}", weights, 1, 5),
    }


def camera(name="steps", D=(1, 2, 3), **parameters):
    nb.CameraTracks(name, TRACKS, D=D, localization_error=0.1, exposure=0, **parameters)


def two_sets_of_weights():
    camera("first", **hdp())
    camera("second", **hdp(suffix="_2"))


def transposed(**others):
    """Its start is symmetric, so there the columns sum to 1 as well."""
    rows = pm.Dirichlet("rows", 1 + 5 * np.eye(3))
    camera(transition=rows.T, **{"initial": np.ones(3) / 3} | others)


def transposed_and_read_beside_another_step():
    transposed(D=pm.LogNormal("D", pm.Normal("typical"), shape=3))
    step = nb.CameraStep()
    model = pm.modelcontext(None)
    point = model.initial_point()
    point["rows_simplex__"] += np.arange(6).reshape(3, 2) / 9
    step._recorder(step.target.evaluate(step.target.from_point(point)), np.zeros(3), 0, step.rng)


def impossible_start():
    x = pm.Normal("x")
    pm.Potential("never", pt.where(x > 100, 0, -np.inf))
    camera(D=pt.exp(x) * np.ones(3), **hdp())


CASES = {
    "no likelihood of nobias_ppl. Use pm.sample": lambda: pm.Normal("x"),
    "'weights_2' is not the model's one.*same one": two_sets_of_weights,
    "'initial' has a transform.*Remove": lambda: camera(
        **hdp(transform=pm.distributions.transforms.simplex)
    ),
    "function of 'extra'. Pass an integer variable": lambda: camera(
        **hdp(nb.StateWeights("weights", 1, 3, 1 + pm.Binomial("extra", 2, 0.5)))
    ),
    "No start with a positive density was found for 'x'": impossible_start,
    "D must be": lambda: camera(D=1.0, **hdp()),
    r"D has the shape \(2, 1\)": lambda: camera(D=(1, 2), **hdp()),
    "either D, with any kind, or msd": lambda: camera(msd=lambda t: t[None], **hdp()),
    "no argument 'switch_time'": lambda: camera(switch_time=0.5, **hdp()),
    "focal_depth needs a bleaching_rate": lambda: camera(focal_depth=1, **hdp()),
    r"transition has the shape \(5, 3, 3\)": lambda: camera(
        initial=np.ones(3) / 3, transition=np.ones((5, 3, 3)) / 3
    ),
    "transition of 'steps' must hold.*transpose it": lambda: (transposed(), nb.CameraStep()),
    "must hold probabilities that sum to 1 along": transposed_and_read_beside_another_step,
    "initial of 'steps' must hold": lambda: camera(**hdp() | {"initial": np.ones(3)}),
    "transition of 'steps' must hold probabilities": lambda: camera(
        initial=np.ones(3) / 3, transition=np.eye(3) * pm.Uniform("stay")
    ),
}


@pytest.mark.parametrize("message", CASES)
def test_refusal(message):
    with (
        pytensor.config.change_flags(mode="FAST_COMPILE"),
        pm.Model(),
        pytest.raises(nb.UnsupportedModelError, match=message),
    ):
        CASES[message]()
        nb.sample(2, tune=0, chains=1, progressbar=False)


def test_the_step_refuses_a_model_without_its_likelihood():
    with pm.Model():
        nb.GaussianSteps("steps", TRACKS, covariance=(1, 2, 3), **hdp())
        with pytest.raises(nb.UnsupportedModelError, match="needs a nb.CameraTracks"):
            nb.CameraStep()
