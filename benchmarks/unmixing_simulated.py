"""uBLU on simulated mixtures: the supplement's Figures 3 to 5, recovery, and interval coverage."""

import itertools

import numpy as np
from matplotlib.figure import Figure

import nobias_ppl as nb
from benchmarks.as_read import matrix_as_read
from benchmarks.common import RESULTS, markdown_table, save_page, save_results
from benchmarks.unmixing_misfit import LAYOUTS, simulate
from benchmarks.unmixing_peers import accuracy, best_order, nmf, rmse, vca

MODELS = ("paper", "robust")
KINDS = ("dense", "sparse")
SIZES = ((512, 128), (2000, 42))
QUIET = {"progressbar": False, "cores": 1}
# Enough for a mean and an interval. One chain starts at the fewest factors, and one at the most.
SHORT = {"chains": 2, "draws": 80, "tune": 30, **QUIET}


def supplement():
    frame, truth = nb.simulate_mixtures(random_seed=0)
    fits = {
        model: nb.unmix(matrix_as_read(frame), model=model, random_seed=0, **QUIET)
        for model in MODELS
    }
    rows = [{"method": "published", "R": 3, "PSRF1": 0.93, "PSRF2": 1.04}]
    for model, idata in fits.items():
        summary = nb.unmixing_summary(idata)
        rows.append(
            {
                "method": model,
                "R": summary["n_factors"],
                "PSRF1": round(summary["psrf1"], 4),
                "PSRF2": round(summary["psrf2"], 4),
                "P(R = 3)": summary["n_factors_posterior"].get("3", 0.0),
                "chains began at": summary["chains_started_at"],
                "converged": summary["converged"],
                "score RMSE": accuracy(idata, truth.scores)[0],
            }
        )
    for name, peer in (("NMF, R given", nmf), ("VCA, R given", vca)):
        rows.append({"method": name, "score RMSE": rmse(peer(frame.to_numpy(), 3), truth.scores)})
    _figure_3(fits, truth)
    _figure_4(frame, truth)
    _figure_5(fits, truth)
    return rows


def _order(idata, truth):
    return best_order(nb.score_tables(idata)["mean"].to_numpy(), truth.scores)


def _figure_3(fits, truth):
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = {"truth": truth.signatures} | {
        model: nb.signature_table(idata).to_numpy()[:, _order(idata, truth)]
        for model, idata in fits.items()
    }
    axes = figure.subplots(3, 3, sharex=True, sharey=True)
    for column, (name, signatures) in zip(axes.T, panels.items(), strict=True):
        for r, axis in enumerate(column):
            axis.plot(signatures[:, r], color=f"C{r}", linewidth=0.5)
        column[0].set_title(name)
        column[-1].set_xlabel("Gene")
    figure.savefig(RESULTS / "unmixing_figure_3.png", dpi=80)


def _figure_4(frame, truth):
    """Warm-up included, as in the supplement."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    for (top, bottom), model in zip(figure.subplots(2, 2, sharex=True).T, MODELS, strict=True):
        idata = nb.unmix(matrix_as_read(frame), model=model, random_seed=0, **{**SHORT, "tune": 0})
        stats = idata["sample_stats"]
        for chain in range(2):
            top.plot(np.arange(1, 81), stats["reconstruction_error"][chain], linewidth=0.8)
            counts = [stats["first_n_factors"][chain, 0], *stats["n_factors"][chain]]
            bottom.plot(counts, drawstyle="steps-post", linewidth=3 - 2 * chain)
        top.axhline(truth.noise_variance, color="black", linestyle=":", label="noise variance")
        top.set(title=model, ylabel="Reconstruction error", yscale="log")
        bottom.set(xlabel="Draw", ylabel="R")
        top.legend()
    figure.savefig(RESULTS / "unmixing_figure_4.png", dpi=80)


def _figure_5(fits, truth):
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    counts, *scores = figure.subplots(1, 4)
    for shift, (model, idata) in zip((-0.2, 0.2), fits.items(), strict=True):
        posterior = nb.unmixing_summary(idata)["n_factors_posterior"]
        counts.bar(np.array(list(posterior), int) + shift, posterior.values(), 0.4, label=model)
        draws = idata["factors"]["scores"].to_numpy()[:, :, 29, _order(idata, truth)]
        for r, axis in enumerate(scores):
            axis.hist(draws[..., r].ravel(), 30, density=True, histtype="step")
            axis.axvline(truth.scores[29, r], color="red")
            axis.set(xlabel=f"Score {r + 1} of sample 30", yticks=[])
    counts.set(xlabel="R", ylabel="Probability", xlim=(0.5, 10.5))
    counts.legend()
    figure.savefig(RESULTS / "unmixing_figure_5.png", dpi=80)


def recovery():
    rows = []
    for size, kind, model in itertools.product(SIZES, KINDS, MODELS):
        found, errors = [], []
        for count in range(2, 7):
            frame, truth = nb.simulate_mixtures(*size, count, signatures=kind, random_seed=count)
            idata = nb.unmix(matrix_as_read(frame), model=model, random_seed=0, **SHORT)
            found.append(idata["factors"].sizes["factor"])
            errors.append(accuracy(idata, truth.scores)[0])
        case = {"genes × samples": "{:,} × {}".format(*size), "signatures": kind, "model": model}
        rows.append(case | {"R found": found, "score RMSE": errors})
    return rows


def coverage():
    rows = []
    for kind, model in itertools.product(KINDS, MODELS):
        results = []
        for seed in range(100, 112):
            frame, truth = nb.simulate_mixtures(signatures=kind, random_seed=seed)
            idata = nb.unmix(matrix_as_read(frame), model=model, factors=3, random_seed=0, **SHORT)
            results.append(accuracy(idata, truth.scores))
        errors, covered, widths = np.transpose(results)
        rows.append(
            {
                "signatures": kind,
                "model": model,
                "mean coverage": covered.mean(),
                "lowest coverage": covered.min(),
                "mean width": widths.mean(),
                "mean RMSE": errors.mean(),
            }
        )
    return rows


def misfit():
    """Seeds below 18 were used to choose the defaults."""
    found = {layout: [] for layout in LAYOUTS}
    for seed in range(102, 120):
        expression, shares = simulate(seed)
        count, options = shares.shape[1], {**SHORT, "random_seed": 0}
        given = nb.unmix(expression, factors=count, **options)
        free = nb.unmixing_summary(nb.unmix(expression, **options))
        chance = free["n_factors_posterior"].get(str(count), 0)
        peer = rmse(nmf(expression.values, count, max_iter=500), shares)
        scores = accuracy(given, shares, tolerance=0.005)
        found[LAYOUTS[seed % 3]].append((*scores, peer, free["n_factors"] == count, chance >= 0.05))
    rows = []
    for layout, results in found.items():
        errors, covered, widths, peers, modes, possible = np.transpose(results)
        rows.append(
            {
                "samples": layout,
                "RMSE": errors.mean(),
                "NMF": peers.mean(),
                "coverage": covered.mean(),
                "lowest coverage": covered.min(),
                "width": widths.mean(),
                "true R is the mode": int(modes.sum()),
                "P(true R) ≥ 0.05": int(possible.sum()),
            }
        )
    return rows


def main():
    parts = {"supplement": supplement(), "recovery": recovery(), "coverage": coverage()}
    results = save_results("unmixing_simulated", parts | {"misfit": misfit()})
    save_page(
        "unmixing_simulated",
        "Unmixing simulated matrices",
        [
            "## The supplement's scenario: 512 × 128, R = 3, 20 dB",
            "The supplement's signatures are not published, so these are gamma draws. Its PSRF1 of "
            "0.93 is no target: with chains that agree, its own formula gives 1.",
            markdown_table(results["supplement"]),
            "![Figure 3: true and estimated signatures](unmixing_figure_3.png)",
            "![Figure 4: reconstruction error and R in two chains](unmixing_figure_4.png)",
            "![Figure 5: posteriors of R and of one sample's scores](unmixing_figure_5.png)",
            "The supplement's chains wander between R = 2 and 4. Under the full acceptance ratio, "
            "data at 20 dB leave no doubt about R, so these do not.",
            "## Recovery of R = 2, 3, 4, 5, 6 at 20 dB",
            "Two chains of 80 draws, begun at the fewest and the most factors.",
            markdown_table(results["recovery"]),
            "## Coverage of 95% score intervals",
            "12 data sets of the supplement's scenario, with R given, and two chains of 80 draws.",
            markdown_table(results["coverage"]),
            "## Matrices that misfit",
            "Six matrices of each layout, from seeds that played no part in choosing the defaults. "
            "[The simulator](../unmixing_misfit.py) adds technical patterns, uneven yields, and "
            "either uneven depth or saturation and background. The robust model has R given for "
            "the shares and free for the last two columns, with two chains of 80 draws. Coverage "
            "is of 95% intervals, to within 0.005.",
            markdown_table(results["misfit"]),
        ],
    )


if __name__ == "__main__":
    main()
