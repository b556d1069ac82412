"""A step that cannot honour a model names the variable and the way out."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import nobias_ppl as nb
from tests.tracks.small import random_walks

TRACKS = random_walks([6, 6])


def hdp(weights=None, stickiness=5, suffix="", **options):
    weights = nb.StateWeights(f"weights{suffix}", 1, 3) if weights is None else weights
    return {
        "initial": nb.InitialStates(f"initial{suffix}", weights, 1, **options),
        "transition": nb.StickyTransitions(f"transition{suffix}", weights, 1, stickiness),
    }


def gaussian(name="steps", covariance=(1, 2, 3), **parameters):
    nb.GaussianSteps(name, TRACKS, covariance=covariance, **parameters)


def camera(name="steps", D=(1, 2, 3), **parameters):
    nb.CameraTracks(name, TRACKS, D=D, localization_error=0.1, exposure=0, **parameters)


def conjugate(strength=lambda _: 1, **options):
    covariance = nb.InverseWishart("covariance", 3, np.eye(2), 3, **options)
    return {
        "covariance": covariance,
        "mean": nb.StepMeans("mean", covariance, strength(covariance)),
    }


def potential_on_transitions():
    rows = hdp()
    pm.Potential("belief", rows["transition"][0, 0])
    camera(**rows)


def weights_in_the_emissions():
    weights = nb.StateWeights("weights", 1, 3)
    gaussian(covariance=1 + weights, **hdp(weights))


def two_gaussian_likelihoods():
    rows = hdp()
    gaussian("first", **rows)
    gaussian("second", **rows)


def two_sets_of_weights():
    camera("first", **hdp())
    camera("second", **hdp(suffix="_2"))


def one_variable_in_two_roles():
    both = pm.LogNormal("both")
    gaussian(covariance=both * np.ones(3), **hdp(stickiness=both))


def impossible_start():
    pm.Potential("never", pt.where(pm.Normal("x") > 100, 0, -np.inf))
    camera(D=pt.exp(pm.modelcontext(None)["x"]) * np.ones(3), **hdp())


CASES = {
    "no likelihood of nobias_ppl. Use pm.sample": lambda: pm.Normal("x"),
    "'transition' is read by 'belief'.*stickiness instead": potential_on_transitions,
    "'weights' is read by another parameter": weights_in_the_emissions,
    "initial of 'steps' is 'start'. Pass a free nb.InitialStates": lambda: gaussian(
        **hdp() | {"initial": pm.Dirichlet("start", np.ones(3))}
    ),
    "beta must be a nb.StateWeights": lambda: hdp(pm.Dirichlet("beta", np.ones(3))),
    "'weights_2' is not the model's one.*same one": two_sets_of_weights,
    "'initial' has a transform.*Remove": lambda: gaussian(
        **hdp(transform=pm.distributions.transforms.simplex)
    ),
    "'first', 'second'.*Pool the tracks": two_gaussian_likelihoods,
    "'weights' has n_states.*Leave n_states out": lambda: gaussian(
        **hdp(nb.StateWeights("weights", 1, 3, 2))
    ),
    "function of 'extra'. Pass an integer variable": lambda: camera(
        **hdp(nb.StateWeights("weights", 1, 3, 1 + pm.Binomial("extra", 2, 0.5)))
    ),
    "'kappa' sets a concentration, but is discrete": lambda: gaussian(
        **hdp(stickiness=pm.Poisson("kappa", 5))
    ),
    "'both' sets both.*Use two variables": one_variable_in_two_roles,
    "'covariance' can only be drawn as part of a conjugate pair": lambda: gaussian(
        covariance=2 * conjugate()["covariance"], **hdp()
    ),
    "'covariance' has a transform.*Potential": lambda: gaussian(
        **conjugate(transform=pm.distributions.transforms.log), **hdp()
    ),
    "strength of 'mean' depends on 'covariance'": lambda: gaussian(
        **conjugate(lambda covariance: covariance[:, 0, 0]), **hdp()
    ),
    "No start with a positive density was found for 'x'": impossible_start,
    "D must be": lambda: camera(D=1.0, **hdp()),
    "log_emission must return": lambda: nb.CustomSteps(
        "steps", TRACKS, log_emission=lambda steps: steps.sum(), D=np.ones(3), **hdp()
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


def test_a_step_refuses_a_model_without_its_likelihood():
    with pm.Model():
        gaussian(**hdp())
        with pytest.raises(nb.UnsupportedModelError, match="needs a nb.CameraTracks"):
            nb.CameraStep()


def test_custom_emissions_cannot_be_simulated():
    with pm.Model():
        steps = nb.CustomSteps(
            "steps",
            TRACKS,
            log_emission=lambda x: -(x[:, :1] ** 2) * np.ones(3),
            D=np.ones(3),
            **hdp(),
        )
    with pytest.raises(nb.UnsupportedModelError, match="not how to draw"):
        pm.draw(steps, mode="FAST_COMPILE")
