"""The methods paragraph of a track fit, from its settings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nobias_ppl.page.content import number
from nobias_ppl.page.convergence import unsettled
from nobias_ppl.tracks.motion import KINDS, MOTIONS
from nobias_ppl.tracks.report.headline import limit_of
from nobias_ppl.tracks.report.predictive import Steps
from nobias_ppl.tracks.report.wording import listed


def methods(summary: dict[str, Any], steps: Steps, attrs: Mapping[Any, Any]) -> str:
    """``attrs`` are those of the draws, which may be older than the summary."""
    settings, tracks = summary["settings"], steps.tracks
    owners = np.unique(tracks.track_of_point[steps.points]).size
    sentences = [
        f"Single-particle tracks ({owners:,} with {len(steps.points):,} one-frame steps, in "
        f"{tracks.dims}-D, at {number(1000 * tracks.frame_interval, 4)} ms a frame) were analysed "
        f"with nobias_ppl {attrs['package_version']}.",
        *(_paper(settings) if settings["model"] == "paper" else _camera(summary, steps)),
        summary.get("counting_rule", ""),
        _sampling(summary, attrs),
        "Estimates are posterior means with central 95% intervals, given the most probable number "
        "of states"
        + (
            ", and a dwell time is the inverse of the mean rate of leaving."
            if summary["n_states"] > 1
            else "."
        ),
    ]
    if (depth := settings.get("focal_depth")) not in (None, "none"):
        slab = f"a {depth:g} µm focal slab"
        if attrs["format_version"] > 2 and summary.get("focal_depth"):
            slab = (
                f"a focal slab, whose depth of {number(summary['focal_depth']['mean'], 2)} µm was "
                f"inferred from the ends of tracks under a prior centred on {depth:g} µm"
            )
        sentences.append(
            f"Occupancies were corrected for the loss of molecules from {slab} "
            "(Hansen et al. 2018)."
        )
    sentences += _definitions(summary)
    if check := summary.get("fit_check"):
        sentences.append(
            "The fit was compared with tracks simulated from its posterior, and "
            f"{'passed' if check['passed'] else 'failed'} that check."
        )
    if "diffusion_type" in (first := summary["states"][0]):
        sentences.append(
            "Each state's unbroken segments were also classified by a recurrent neural network "
            "that was trained on simulated Brownian motion, fractional Brownian motion, "
            + "confined diffusion, " * ("confined" in first["type_probabilities"])
            + "continuous-time random walks and Lévy walks."
        )
    return " ".join(filter(None, sentences))


def _definitions(summary: dict[str, Any]) -> list[str]:
    first, limit, sentences = summary["states"][0], f"{limit_of(summary):g} µm²/s", []
    if "motion" in first:
        lag = "0.1 s"
        if "apparent_lag" in first:
            lag = (
                "the mean time for which its molecules were followed before a switch or a loss "
                "from focus, between one frame and 0.1 s"
            )
        sentences.append(
            "Each state's diffusion coefficient D is that of Brownian motion with the same mean "
            f"squared displacement at {lag}."
        )
    if "slow_share" in summary and "slow_part" not in first:  # format 2
        return [*sentences, f"A state was counted as bound if its D was below {limit}."]
    return [
        *sentences,
        f"The slow (bound) fraction is the share of molecules whose D is below {limit}, with that "
        "limit blurred by 10%, and the free D is the arithmetic mean over the others.",
    ]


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
    sentences = [
        f"Molecules were taken to switch between at most {settings['max_states']} states of "
        f"{'anisotropic' if settings['anisotropic'] else 'isotropic'} motion, in a hidden Markov "
        "model with sticky hierarchical Dirichlet priors (Fox et al. 2011) and an inferred number "
        "of states, after NOBIAS (Chen et al. 2021).",
        "The likelihood allowed for motion blur and localization error (Berglund 2010), missing "
        "frames and wrong links.",
        f"The localization error was {noise}, and {blur}.",
    ]
    if "motion" in summary["states"][0]:
        sentences[1:1] = _physics(summary)
    return sentences


def _physics(summary: dict[str, Any]) -> list[str]:
    allowed = np.ravel(summary["settings"].get("motion") or MOTIONS).tolist()
    words = [kind.title for kind in KINDS if kind.name in allowed]
    kinds = f"{'inferred' if len(words) > 1 else 'taken'} to be {listed(words, 'or')}"
    sentences = [
        f"Each state's motion was {kinds}.",
        "The model allowed the diffusion coefficient to differ between molecules, the localization "
        "error to differ between spots, and single spots to be strays.",
    ]
    if "exponent_spread" in summary["states"][0]:
        sentences.append(
            "It also allowed molecules to differ in their anomalous exponent, and steps to be "
            "limited by the tracker's search radius."
        )
    if summary["bleaching_rate"]:
        slab = " and of loss from the focal plane" * bool(summary["focal_depth"])
        sentences.append(f"The ends of tracks were modelled as the result of bleaching{slab}.")
    return sentences


def _sampling(summary: dict[str, Any], attrs: Mapping[Any, Any]) -> str:
    settings, checks = summary["settings"], summary["diagnostics"]
    chains = settings["chains"]
    verdict = "converged" if summary["converged"] else "did not converge"
    moves = ""
    if "independent proposals" in attrs.get("updates", ""):
        moves = (
            " The chains made Metropolis-Hastings moves with independent proposals from a mixture "
            "that was fitted to the posterior's modes and weighed by their evidence, across "
            "numbers of states and kinds of motion, and some Hamiltonian moves."
        )
    if names := unsettled(summary):
        moves += f" These quantities missed the targets for convergence: {', '.join(names)}."
    return (
        f"The posterior was sampled in PyMC (Abril-Pla et al. 2023) by {chains} Markov "
        f"chain{'s' * (chains != 1)} (seed "
        f"{summary['seed']}; {checks['sweeps']:,} sweeps in all, warm-up included), which "
        f"{verdict}: the largest R-hat was {number(checks['max_rhat'], 4)}, and the smallest bulk "
        f"effective sample size {checks['min_ess_bulk']:.0f} (Vehtari et al. 2021).{moves}"
    )
