"""uBLU, NMF and VCA on real mixtures with known proportions, and uBLU on an influenza challenge."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import nobias_ppl as nb
from benchmarks.common import markdown_table, save_page, save_results, shared_folder
from benchmarks.unmixing_peers import accuracy, highest_genes, nmf, rmse, vca

# Name, matrix, scale, and whether to drop the pure samples.
CASES = [
    ("gse19830", "gse19830", "log2", False),
    ("gse19830", "gse19830", "log2", True),
    ("ratmix3", "ratmix3", "linear", False),
    ("gse11058", "gse11058_584probes", "linear", False),
    ("gse11058", "gse11058_584probes", "linear", True),
    ("rat_liver_brain", "rat_liver_brain", "linear", False),
    ("multi_tissue", "multi_tissue_rpkm", "linear", False),
]
SAMPLING = {"random_seed": 1, "cores": 1, "progressbar": False}


def mixture_row(folder, name, matrix, scale, mixtures_only):
    frame = nb.read_expression(folder / f"{matrix}.csv.gz", scale).to_frame()
    truth = pd.read_csv(folder / f"{name}_proportions.csv", index_col=0).loc[frame.columns]
    if mixtures_only:
        truth = truth[truth.max(axis=1) < 1]
    frame, count = frame[truth.index], truth.shape[1]
    given = nb.unmix(frame, scale="linear", factors=count, **SAMPLING)
    free = nb.unmix(frame, scale="linear", **SAMPLING)
    paper = nb.unmix(frame, scale="linear", model="paper", factors=count, draws=200, **SAMPLING)
    error, covered = accuracy(given, truth.to_numpy(), tolerance=0.005)
    highest = highest_genes(frame.to_numpy())
    return {
        "case": name + ", mixtures only" * mixtures_only,
        "true R": count,
        "R found": free["factors"].sizes["factor"],
        "robust": error,
        "paper": accuracy(paper, truth.to_numpy())[0],
        "NMF": rmse(nmf(highest, count), truth.to_numpy()),
        "VCA": rmse(vca(highest, count), truth.to_numpy()),
        "90% coverage": covered,
        "warned": any("cannot place" in line for line in nb.unmixing_summary(given)["warnings"]),
        "converged (R given, free)": [bool(fit.attrs["converged"]) for fit in (given, free)],
    }


def influenza(folder):
    expression = nb.read_expression(folder / "h3n2_gse30550_34.csv.gz", "log2")
    samples = pd.read_csv(folder / "h3n2_gse30550_34_samples.csv", index_col=0).loc[
        expression.samples
    ]
    ill = (samples["response"] == "sx") & (samples["block"] == "second")
    idata = nb.unmix(expression, **SAMPLING)
    scores, markers = nb.score_tables(idata)["mean"], nb.marker_table(idata)
    areas = {name: roc_auc_score(ill, column) for name, column in scores.items()}
    best = max(areas, key=areas.get)
    return {
        "factors": scores.shape[1],
        "converged": bool(idata.attrs["converged"]),
        "max_rhat": idata.attrs["max_rhat"],
        "auc": areas[best],
        "symptomatic_at_77h": np.sort(scores[best][ill]),
        "others": np.sort(scores[best][~ill]),
        "genes": markers["gene"][markers["factor"] == best].tolist(),
    }


def main():
    folder = shared_folder() / "data" / "expression"
    rows = [mixture_row(folder, *case) for case in CASES]
    columns = ("robust", "paper", "NMF", "VCA", "90% coverage")
    rows.append({"case": "mean"} | {key: np.mean([row[key] for row in rows]) for key in columns})
    flu = save_results("unmixing_real", {"mixtures": rows, "h3n2": influenza(folder)})["h3n2"]
    ill, others = flu["symptomatic_at_77h"], flu["others"]
    verdict = "converged" if flu["converged"] else "not converged"
    save_page(
        "unmixing_real",
        "Unmixing real matrices",
        [
            "RMSE of the proportions with R given, after the best matching. NMF (best of "
            "3 starts) and VCA get the 10,000 highest genes. Coverage is the robust model's. It "
            "allows 0.005, as no interval holds a true 0 or 1. *Warned* says whether it warned "
            "that the data cannot place the vertices. The robust model's defaults were chosen with "
            "these cases in view, so expect somewhat larger errors on others.",
            markdown_table(rows),
            "## H3N2 challenge (GSE30550, 17 people at 0 and 77 h)",
            f"The default run finds {flu['factors']} factors (largest R-hat {flu['max_rhat']:.3f}; "
            f"{verdict}). The factor that best tells the "
            f"{len(ill)} symptomatic samples at 77 h from the other {len(others)} has an area "
            f"under the ROC curve of {flu['auc']:.3f}. Its score is {ill[0]:.2f} to {ill[-1]:.2f} "
            f"in the former and {others[0]:.2f} to {others[-1]:.2f} in the latter.",
            f"Its markers: {', '.join(flu['genes'])}.",
        ],
    )


if __name__ == "__main__":
    main()
