"""The methods paragraph of a track fit, from its settings."""

from typing import Any

import numpy as np

from nobias_ppl.page.content import number
from nobias_ppl.tracks.states.predictive import Steps


def methods(summary: dict[str, Any], steps: Steps) -> str:
    settings, tracks = summary["settings"], steps.tracks
    owners = np.unique(tracks.track_of_point[steps.points]).size
    sentences = [
        f"Single-particle tracks ({owners:,} with {len(steps.points):,} one-frame steps, in "
        f"{tracks.dims}-D, at {number(1000 * tracks.frame_interval, 4)} ms a frame) were analysed "
        f"with nobias_ppl {summary['package_version']}.",
        *(_paper(settings) if settings["model"] == "paper" else _camera(summary, steps)),
        summary.get("counting_rule", ""),
        _sampling(summary),
        "Estimates are posterior means with central 95% intervals, given the most probable number "
        "of states"
        + (
            ", and a dwell time is the inverse of the mean rate of leaving."
            if summary["n_states"] > 1
            else "."
        ),
    ]
    if (depth := settings.get("focal_depth")) not in (None, "none"):
        sentences.append(
            f"Occupancies were corrected for the loss of molecules from a {depth:g} µm focal slab "
            "(Hansen et al. 2018)."
        )
    if "diffusion_type" in summary["states"][0]:
        sentences.append(
            "Each state's type of diffusion was assigned from its unbroken segments by a recurrent "
            "neural network trained on simulated Brownian motion, fractional Brownian motion, "
            "continuous-time random walks and Lévy walks."
        )
    return " ".join(sentences)


def _paper(settings: dict[str, Any]) -> list[str]:
    sentences = [
        "Steps were modelled, as in NOBIAS (Chen et al. 2021), by a sticky hierarchical Dirichlet "
        f"process hidden Markov model (Fox et al. 2011) with at most {settings['max_states']} "
        "states and Gaussian emissions under a normal-inverse-Wishart prior. Tracks were cut "
        "at gaps."
    ]
    if (settings["exposure"], settings["localization_error"]) != (0, 0):
        sentences.append(
            "Diffusion coefficients were corrected for motion blur and localization error by the "
            "covariance of neighbouring steps."
        )
    return sentences


def _camera(summary: dict[str, Any], steps: Steps) -> list[str]:
    settings = summary["settings"]
    error, exposure = settings["localization_error"], settings["exposure"]
    noise = "inferred" if error is None else f"fixed at {number(1000 * error)} nm"
    if steps.tracks.errors is not None:
        noise += ", in proportion to each point's stated error"
    if "step_correlation" in summary["states"][0]:
        blur = "each state's correlation of neighbouring steps was inferred in place of the blur"
    elif exposure is None:
        blur = "the exposure was inferred"
    else:
        blur = f"the exposure was fixed at {number(1000 * exposure)} ms"
    return [
        f"Molecules were taken to switch between at most {settings['max_states']} states of "
        f"{'anisotropic' if settings['anisotropic'] else 'isotropic'} diffusion, in a hidden "
        "Markov model with sticky hierarchical Dirichlet priors (Fox et al. 2011) and an inferred "
        "number of states, after NOBIAS (Chen et al. 2021).",
        "The likelihood allowed for motion blur and localization error (Berglund 2010), missing "
        "frames and wrong links.",
        f"The localization error was {noise}, and {blur}.",
    ]


def _sampling(summary: dict[str, Any]) -> str:
    settings, checks = summary["settings"], summary["diagnostics"]
    chains = settings["chains"]
    verdict = "converged" if summary["converged"] else "did not converge"
    return (
        f"The posterior was sampled in PyMC (Abril-Pla et al. 2023) by {chains} Markov "
        f"chain{'s' * (chains != 1)} (seed "
        f"{summary['seed']}; {checks['sweeps']:,} sweeps in all, warm-up included), which "
        f"{verdict}: the largest R-hat was {number(checks['max_rhat'], 4)}, and the smallest bulk "
        f"effective sample size {checks['min_ess_bulk']:.0f} (Vehtari et al. 2021)."
    )
