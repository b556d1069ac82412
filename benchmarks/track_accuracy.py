"""Accuracy on the shared simulations and real cells, told only the unit and the frame interval."""

from dataclasses import replace

import numpy as np

import nobias_ppl as nb
from benchmarks import common
from benchmarks.track_sets import real_cells, simulated_file, simulated_set
from nobias_ppl.tracks.states.summary import summary_dict


def fit(tracks, **options):
    blind = replace(tracks, exposure=None, localization_error=None)
    idata = nb.fit_tracks(blind, random_seed=1, progressbar=False, cores=1, **options)
    print(tracks.files[0], options, nb.summarize(idata)["D"].round(4).tolist(), flush=True)
    return idata, summary_dict(idata)


def worst_miss(truth, mean, lower, upper, relative=False):
    """The largest error among the figures whose interval misses the truth."""
    truth = np.array(truth)
    error = np.abs(np.array(mean) - truth) / (truth if relative else 1)
    return float(np.max(error * ((truth < lower) | (truth > upper))))


def with_wrong_links(tracks, share, rng):
    """Replace a share of the steps by jumps of up to 2 µm along each axis."""
    steps = np.diff(tracks.positions, axis=0, prepend=0)
    chosen = rng.choice(tracks.steps, int(share * len(tracks.steps)), replace=False)
    steps[chosen + 1] = rng.uniform(-2, 2, (len(chosen), tracks.dims))
    return replace(tracks, positions=steps.cumsum(axis=0))


def simulated_row(name, model, wrong_links=0.0):
    tracks, answer = simulated_set(name)
    truth = simulated_file(name)[1]
    if wrong_links:
        tracks = with_wrong_links(tracks, wrong_links, np.random.default_rng(0))
    idata, summary = fit(tracks, model=model, anisotropic="aniso" in name)
    row = {
        "Set": name + (f", {wrong_links:.0%} wrong links" if wrong_links else ""),
        "Model": model,
        "Converged": summary["converged"],
        "States (true)": f"{summary['n_states']} ({len(truth['D'])})",
    }
    if summary["n_states"] != len(truth["D"]):
        return row
    table = nb.summarize(idata)
    axes = ("D_x", "D_y") if "aniso" in name else ("D",)
    figures = {axis: [table[axis + end] for end in ("", "_lower", "_upper")] for axis in axes}
    occupancy = [table["occupancy" + end] for end in ("", "_lower", "_upper")]
    transition = [summary["transition_matrix" + end] for end in ("", "_lower", "_upper")]
    labels = idata["steps"]["probability"].to_numpy().argmax(axis=1)
    return row | {
        "D": [x for axis in axes for x in table[axis]],
        "True D": [x for axis in axes for x in truth[axis]],
        "D miss": max(worst_miss(truth[axis], *figures[axis], relative=True) for axis in axes),
        "Occupancy miss": worst_miss(truth["occupancy"], *occupancy),
        "Transition miss": worst_miss(truth["transition_matrix"], *transition),
        "Label accuracy": np.mean(
            labels == answer.labels[np.isin(tracks.steps, idata["steps"]["point"])]
        ),
        "Wrong links": summary["outlier_share"] and summary["outlier_share"]["mean"],
    }


def real_row(name, tracks, published):
    summary = fit(tracks)[1]
    return {
        "Cell": name,
        "Converged": summary["converged"],
        "States": [f"{k} ({p:.2f})" for k, p in summary["n_states_posterior"].items()],
        "D": [state["D"]["mean"] for state in summary["states"]],
        "Occupancy": [state["occupancy"]["mean"] for state in summary["states"]],
        "Error, nm": 1000 * summary["localization_error"]["mean"],
        "Spot-On's, nm": 1000 * published["loc_error_um"],
    }


def main():
    folder = simulated_file("s6_clean")[0].parent
    names = sorted(path.stem for path in folder.glob("*.json"))
    simulated = [simulated_row(name, "camera") for name in names]
    simulated.append(simulated_row("s6_blur_sparse", "camera", wrong_links=0.01))
    simulated += [
        simulated_row(name, "paper") for name in names if "clean" in name or "aniso" in name
    ]
    real = [real_row(name, *cell) for name, cell in real_cells("CTCF").items()]
    common.save_results("track_accuracy", {"simulated": simulated, "real": real})
    blocks = [
        "Each fit is told only the unit and the frame interval, and that the s7 set is "
        "anisotropic (its D are D_x, then D_y). A miss is the largest error among the figures "
        "whose 95% interval excludes the truth: relative for D, absolute otherwise.",
        common.markdown_table(simulated),
        "Halo-CTCF in U2OS cells, from Hansen et al. (2018), under the camera model. Each count "
        "of states has its probability in brackets.",
        common.markdown_table(real),
    ]
    common.save_page("track_accuracy", "Accuracy on tracks", blocks)


if __name__ == "__main__":
    main()
