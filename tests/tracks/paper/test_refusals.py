"""A step that cannot honour a model names the variable and the way out."""

import numpy as np
import pymc as pm
import pytensor
import pytest

import nobias_ppl as nb
from tests.tracks.small import random_walks

TRACKS = random_walks([6, 6])


def hdp(weights=None, stickiness=5, **options):
    weights = nb.StateWeights("weights", 1, 3) if weights is None else weights
    return {
        "initial": nb.InitialStates("initial", weights, 1, **options),
        "transition": nb.StickyTransitions("transition", weights, 1, stickiness),
    }


def gaussian(name="steps", covariance=(1, 2, 3), **parameters):
    nb.GaussianSteps(name, TRACKS, covariance=covariance, **parameters)


def conjugate(strength=lambda _: 1, **options):
    covariance = nb.InverseWishart("covariance", 3, np.eye(2), 3, **options)
    return {
        "covariance": covariance,
        "mean": nb.StepMeans("mean", covariance, strength(covariance)),
    }


def sparse_weights_under_a_potential():
    weights = nb.StateWeights("weights", 1e-4, 3)
    pm.Potential("belief", weights[0])
    gaussian(**hdp(weights))


def weights_in_the_emissions():
    weights = nb.StateWeights("weights", 1, 3)
    gaussian(covariance=1 + weights, **hdp(weights))


def two_gaussian_likelihoods():
    rows = hdp()
    gaussian("first", **rows)
    gaussian("second", **rows)


def one_variable_in_two_roles():
    both = pm.LogNormal("both")
    gaussian(covariance=both * np.ones(3), **hdp(stickiness=both))


CASES = {
    "no likelihood of nobias_ppl. Use pm.sample": lambda: pm.Normal("x"),
    "below 1e-250.*Raise its concentration": sparse_weights_under_a_potential,
    "'weights' is read by the emissions": weights_in_the_emissions,
    "transition starts as.*sum to 1": lambda: gaussian(**hdp() | {"transition": np.ones((3, 3))}),
    "transition must be 3 × 3": lambda: gaussian(initial=np.ones(3) / 3, transition=np.eye(2)),
    "point to point": lambda: gaussian(initial=np.ones(3) / 3, transition=np.ones((12, 3, 3)) / 3),
    "one for each of the 3 components": lambda: hdp(stickiness=[1, 2]),
    "beta must be a nb.StateWeights": lambda: hdp(pm.Dirichlet("beta", np.ones(3))),
    "'initial' has a transform.*Remove": lambda: gaussian(
        **hdp(transform=pm.distributions.transforms.simplex)
    ),
    "'first', 'second'.*Pool the tracks": two_gaussian_likelihoods,
    "'weights' has n_states.*Leave n_states out": lambda: gaussian(
        **hdp(nb.StateWeights("weights", 1, 3, 2))
    ),
    "'uniform' is a prior on the number of states": lambda: gaussian(
        **hdp(nb.StateWeights("weights", 1, 3, pm.DiscreteUniform("uniform", 1, 3)))
    ),
    "'poisson' is a prior on the number of states": lambda: gaussian(
        **hdp(nb.StateWeights("weights", 1, 3, 1 + pm.Poisson("poisson", 1)))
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
        nb.sample(200, random_seed=0, tune=0, chains=1, progressbar=False)


def test_vars_are_honoured_or_refused_by_name():
    with pytensor.config.change_flags(mode="FAST_COMPILE"), pm.Model():
        kappa, variance = pm.LogNormal("kappa"), pm.LogNormal("variance", shape=3)
        weights = nb.StateWeights("weights", 1, 3)
        rows = hdp(weights, kappa)
        gaussian(covariance=variance, **rows)
        block = [weights, *rows.values()]
        assert len(nb.HDPHMMStep([*block, kappa]).vars) == 4
        with pytest.raises(nb.UnsupportedModelError, match=r"cannot sample \['variance'\]"):
            nb.HDPHMMStep([*block, kappa, variance])
        for sample in (nb.sample, pm.sample):
            with pytest.raises(nb.UnsupportedModelError, match=r"Only HDPHMMStep .* \['kappa'\]"):
                sample(step=pm.Slice([kappa]))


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
