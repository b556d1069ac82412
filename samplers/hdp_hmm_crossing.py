"""Whether the HDP-HMM step crosses between counts, with and without its splits and merges.

uv run python -m samplers.hdp_hmm_crossing
"""

from dataclasses import replace

import numpy as np

import nobias_ppl as nb

DRAWS = 500


def close_states(middle=0.1, seed=0):
    """4,000 steps without blur or noise, from D = 0.05, ``middle`` and 0.6."""
    tracks, truth = nb.simulate_tracks(
        D=(0.05, middle, 0.6), n_tracks=400, exposure=0, localization_error=0, random_seed=seed
    )
    return replace(tracks, localization_error=0.0), truth


def sample_from_both_ends(tracks, draws, pairs=1, jumps=None):
    """The result, and (chain, draw) the number of occupied states.

    In each pair of chains, one starts with a single state in use and the other with all ten.
    """
    model, first = nb.paper_model(tracks), np.eye(10)[0]
    alone = {"weights": first, "initial": first, "transition": np.tile(first, (10, 1))}
    idata = nb.sample(
        draws,
        model=model,
        step=nb.HDPHMMStep(model=model, jumps=jumps),
        initvals=[alone, None] * pairs,
        chains=2 * pairs,
        cores=1,
        random_seed=0,
        progressbar=False,
    )
    frames = idata["components"]["frames"].sum("likelihood").to_numpy()
    return idata, (frames > 0).sum(axis=-1)


if __name__ == "__main__":
    print("| Middle D | Splits and merges | P(3 or more) by chain | Crossings by chain |")
    print("| --- | --- | --- | --- |")
    for middle in (0.1, 0.085):
        for jumps in (None, 0):
            three = sample_from_both_ends(close_states(middle)[0], DRAWS, 2, jumps)[1] >= 3
            chances = ", ".join(f"{chance:.2f}" for chance in three.mean(axis=1))
            crossings = ", ".join(map(str, np.diff(three).sum(axis=1)))
            print(f"| {middle} | {'no' if jumps == 0 else 'yes'} | {chances} | {crossings} |")
