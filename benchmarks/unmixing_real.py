"""uBLU beside NMF and NNLS on real mixtures of known proportions, and on an influenza challenge."""

import numpy as np
import pandas as pd

import nobias_ppl as nb
from benchmarks.as_read import matrix_as_read
from benchmarks.common import markdown_table, save_page, save_results, shared_folder
from benchmarks.unmixing_peers import accuracy, highest_genes, least_squares, nmf, rmse

MATRICES = {
    "gse19830": ("gse19830", "log2"),
    "gse11058": ("gse11058_584probes", "linear"),
    "multi_tissue": ("multi_tissue_rpkm", "linear"),
    "mixology_rna": ("mixology_rna", "counts"),
}
MIXTURES = ", mixtures only"
GROUPS = {
    "first": [
        *("gse19830", "gse19830" + MIXTURES, "ratmix3", "gse11058", "gse11058" + MIXTURES),
        *("rat_liver_brain", "multi_tissue"),
    ],
    "later": ["mixology_rna", "mixology_rna" + MIXTURES, "kuhn_gse19380", "holik_gse64098"],
}
WITH_REFERENCE = ["holik_gse64098", "kuhn_gse19380", "abis_pbmc", "mixology_rna" + MIXTURES]
SAMPLING = {"random_seed": 1, "cores": 1, "progressbar": False}
# No interval about a share that is not taken for pure reaches exactly 0 or 1.
TOLERANCE = 0.005


def load(folder, case):
    """The expression, and the true shares."""
    name = case.removesuffix(MIXTURES)
    matrix, scale = MATRICES.get(name, (name, "linear"))
    frame = nb.read_expression(folder / f"{matrix}.csv.gz", "linear").to_frame()
    truth = pd.read_csv(folder / f"{name}_proportions.csv", index_col=0).loc[frame.columns]
    truth = truth[truth.max(axis=1) < 1] if name != case else truth
    return matrix_as_read(frame[truth.index], scale), truth


def _scored(idata, truth):
    found = accuracy(idata, truth.to_numpy(), TOLERANCE)
    return dict(zip(("RMSE", "coverage", "width"), found, strict=True))


def _count(idata, count):
    summary = nb.unmixing_summary(idata)
    chance = summary["n_factors_posterior"].get(str(count), 0.0)
    sampled = "poor_fit" not in summary and not summary["n_factors_is_a_choice"]
    found = {"true R": count, "R found": summary["n_factors"]}
    return found | ({"P(true R)": round(chance, 2)} if sampled else {})


def unsupervised(folder, case):
    (expression, truth), options = load(folder, case), dict(SAMPLING)
    count = truth.shape[1]
    if case == "holik_gse64098":
        options |= {"samples": folder / f"{case}_samples.csv", "adjust": ["kit", "degraded"]}
    given, free = (nb.unmix(expression, factors=fixed, **options) for fixed in (count, None))
    row = {"case": case, "pure samples": bool(truth.max(axis=None) == 1)} | _scored(given, truth)
    return (
        row
        | _count(free, count)
        | {"converged": [bool(f.attrs["converged"]) for f in (given, free)]}
    )


def peers(folder, case):
    expression, truth = load(folder, case)
    count, shares = truth.shape[1], truth.to_numpy()
    paper = nb.unmix(expression, model="paper", factors=count, chains=2, draws=150, **SAMPLING)
    found = nmf(highest_genes(expression.values), count, max_iter=1000)
    return {"paper": accuracy(paper, shares)[0], "NMF": rmse(found, shares)}


def _reference(folder, case, types):
    if not case.startswith("mixology_rna"):
        table = pd.read_csv(folder / f"{case}_signatures.csv.gz", index_col=0)
        return table.set_axis(table.index.astype(str))[types]
    expression, truth = load(folder, "mixology_rna")
    frame = expression.to_frame()
    return pd.DataFrame({name: frame.loc[:, truth[name] == 1].mean(axis=1) for name in types})


def with_reference(folder, case, left_out=None):
    """R is free. If another R than the true one is found, the shares are those with R given."""
    expression, truth = load(folder, case)
    types = [name for name in truth if name != left_out]
    reference, truth = _reference(folder, case, types), truth[types + [left_out] * bool(left_out)]
    idata = nb.unmix(expression, reference=reference, **SAMPLING)
    row = {"case": f"without {left_out}" if left_out else case}
    count = _count(idata, truth.shape[1])
    if count["R found"] != count["true R"]:
        idata = nb.unmix(expression, reference=reference, factors=truth.shape[1], **SAMPLING)
    row |= _scored(idata, truth) | count | {"converged": bool(idata.attrs["converged"])}
    if not left_out:
        shares = least_squares(expression.to_frame(), reference)
        row["NNLS"] = float(np.sqrt(((shares - truth.to_numpy()) ** 2).mean()))
    return row


def influenza(folder):
    sheet = pd.read_csv(folder / "h3n2_gse30550_34_samples.csv")
    sheet["ill"] = (sheet["response"] == "sx") & (sheet["block"] == "second")
    matrix = folder / "h3n2_gse30550_34.csv.gz"
    idata = nb.unmix(matrix, scale="log2", samples=sheet, compare="ill", **SAMPLING)
    summary, markers = nb.unmixing_summary(idata), nb.marker_table(idata, 12)
    rise = max(summary["effects"], key=lambda effect: effect["lower"])
    genes = markers["gene"][markers["factor"] == rise["factor"]].tolist()
    kept = ("n_factors", "n_factors_posterior", "n_factors_is_a_choice", "converged")
    return {name: summary[name] for name in kept} | {"rise": rise, "genes": genes}


def _with_mean(rows):
    numbers = [
        key for key in ("RMSE", "coverage", "width", "paper", "NMF", "NNLS") if key in rows[0]
    ]
    return markdown_table(
        [*rows, {"case": "mean"} | {k: np.mean([r[k] for r in rows]) for k in numbers}]
    )


def main():
    folder = shared_folder() / "data" / "expression"
    results = {
        group: [unsupervised(folder, case) | peers(folder, case) for case in cases]
        for group, cases in GROUPS.items()
    }
    results["reference"] = [with_reference(folder, case) for case in WITH_REFERENCE]
    lines = load(folder, WITH_REFERENCE[-1])[1]
    results["unknown"] = [with_reference(folder, WITH_REFERENCE[-1], name) for name in lines]
    write_page(save_results("unmixing_real", results | {"h3n2": influenza(folder)}))


def write_page(results):
    flu = results["h3n2"]
    chance = flu["n_factors_posterior"][str(flu["n_factors"])]
    basis = "as a choice" if flu["n_factors_is_a_choice"] else f"with probability {chance:.2f}"
    save_page(
        "unmixing_real",
        "Unmixing real matrices",
        [
            "**Every case with known proportions on this page was in view while the robust "
            "model's defaults were chosen**, so expect somewhat larger errors on other data. "
            "[The simulations with misfit](unmixing_simulated.md) include seeds that were not.",
            "RMSE is that of the mean shares. Coverage and width are those of the 95% intervals, "
            f"and coverage allows {TOLERANCE}, because true shares of exactly 0 are common.",
            "## Without a reference",
            "RMSE, coverage and width are the robust model's with R given, after the best "
            "matching of factors to types. *R found* and *P(true R)* come from a second run "
            "with R free, under the hand-set prior on the spectrum, and "
            "*converged* is for the two runs. *paper* and *NMF* are RMSEs with R "
            "given. NMF is "
            "scikit-learn's, the best of 3 starts on the 10,000 highest genes.",
            "Seven cases with strong factors:",
            _with_mean(results["first"]),
            "Four harder ones. Only the robust model is adjusted for the kit and the "
            "degradation in `holik_gse64098`.",
            _with_mean(results["later"]),
            "## With a reference",
            "Nothing is adjusted, and `other` counts against the types. "
            "NNLS is the RMSE of non-negative least squares on "
            "all shared genes, each divided by its level plus the mean level. "
            "The reference of `mixology_rna` is the mean of its pure samples. "
            "Where another R is found than the true one, the shares are from a run with R given.",
            _with_mean(results["reference"]),
            "The mixtures of `mixology_rna`, with one cell line left out of the reference:",
            markdown_table(results["unknown"]),
            "## H3N2 challenge (GSE30550, 17 people at 0 and 77 h)",
            f"The default run takes {flu['n_factors']} factors, {basis}, and "
            f"{'converges' if flu['converged'] else 'does not converge'}. Comparing the 9 "
            "symptomatic samples at 77 h with the other 25, the share of one factor rises by "
            "{mean:.2f} (95% interval {lower:.2f} to {upper:.2f}). ".format(**flu["rise"])
            + f"Its markers are {', '.join(flu['genes'])}.",
        ],
    )


if __name__ == "__main__":
    main()
