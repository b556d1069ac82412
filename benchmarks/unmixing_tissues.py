"""Unmixing blood and tumours with a reference, beside ν-SVR and NNLS: accuracy, and time."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import nobias_ppl as nb
from benchmarks.common import markdown_table, run_measured, save_page, save_results, shared_folder
from benchmarks.unmixing_peers import least_squares, support_vectors

SAMPLING = {"random_seed": 1, "cores": 1, "progressbar": False}
CYTOMETRY = ("newman_pbmc", "finotello_pbmc", "newman_blood", "racle_melanoma", "pert_cord")
PSEUDO_BULKS = ("kang_pseudobulk", "baron_pseudobulk")
# Each type of zheng_sorted, and the types of finotello_pbmc's cytometry that it stands for.
SORTED = {"B": ["B"], "Mono": ["Mono"], "NK": ["NK"], "CD4": ["CD4", "Treg"], "CD8": ["CD8"]}
TOLERANCE = 0.005


def _summed(shares, names, groups, absolute):
    """Shares (..., types) in the measured groups, over their sum unless the truth is absolute."""
    sums = shares @ np.transpose([np.isin(names, types) for types in groups.values()])
    return sums if absolute else sums / np.maximum(sums.sum(axis=-1, keepdims=True), 1e-12)


def scored(case, idata, truth, groups, absolute=False, peers=()):
    scores, true = idata["factors"]["scores"].sel(specimen=truth.index), truth.to_numpy()
    true = true if absolute else true / true.sum(axis=1, keepdims=True)
    draws = _summed(scores.to_numpy(), scores["factor"], groups, absolute).reshape(-1, *true.shape)
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
    summary = nb.unmixing_summary(idata)
    row = {
        "case": case,
        "RMSE": np.sqrt(((draws.mean(axis=0) - true) ** 2).mean()),
        "coverage": ((lower - TOLERANCE <= true) & (true <= upper + TOLERANCE)).mean(),
        "width": (upper - lower).mean(),
    }
    for name, shares in dict(peers).items():
        found = _summed(shares.loc[truth.index].to_numpy(), shares.columns, groups, absolute)
        row[name] = np.sqrt(((found - true) ** 2).mean())
    return row | {
        "other": float(scores.sel(factor="other").mean()),
        "called pure": len(summary["pure_samples"]),
        "poor fit": len(summary["poor_fit"]),
        "converged": summary["converged"],
    }


def tissue(folder, about, case, cells=None):
    """With `cells`, the reference is that file of single cells."""
    matrix = nb.read_expression(folder / f"{case}.csv.gz", about[case]["scale"])
    truth = pd.read_csv(folder / f"{case}_proportions.csv", index_col=0)
    groups, donor = about[case]["groups"], "donor" if cells == case else None
    if cells:
        reference = nb.read_reference(
            folder / f"{cells}_cells.h5ad", cell_type="cell_type", donor=donor
        )
        profiles = reference.values * reference.rna_per_cell
    else:
        reference = nb.read_reference(folder / f"{case}_signatures.csv.gz")
        profiles = reference.values
    if cells == "zheng_sorted":
        truth = pd.DataFrame({name: truth[types].sum(axis=1) for name, types in SORTED.items()})
        case, groups = f"{case} with {cells}", {name: [name] for name in SORTED}
    idata = nb.unmix(matrix, reference=reference, **SAMPLING)
    frame, profiles = matrix.to_frame(), pd.DataFrame(profiles, reference.genes, reference.types)
    markers = profiles.loc[idata["factors"]["marker"].to_numpy()]
    peers = {
        name: pd.DataFrame(peer(frame.loc[markers.index], markers), frame.columns, profiles.columns)
        for name, peer in (("ν-SVR", support_vectors), ("NNLS", least_squares))
    }
    absolute = about.get(case, {}).get("absolute", False)
    return scored(case, idata, truth[list(groups)], groups, absolute, peers)


def interferon(folder):
    stem = folder / "kang_pseudobulk"
    known = {"reference": f"{stem}_cells.h5ad", "cell_type": "cell_type", "donor": "donor"}
    idata = nb.unmix(
        f"{stem}.csv.gz", samples=f"{stem}_samples.csv", compare="group", **known, **SAMPLING
    )
    groups = pd.read_csv(f"{stem}_samples.csv", index_col=0)["group"]
    means = pd.read_csv(f"{stem}_proportions.csv", index_col=0).groupby(groups).mean()
    effects = (
        nb.effect_table(idata).set_index("factor").loc[means.columns, ["mean", "lower", "upper"]]
    )
    effects.insert(0, "true change", means.loc["stim"] - means.loc["ctrl"])
    return effects.rename_axis("type").reset_index().to_dict("records")


def cohort(folder):
    idata = nb.unmix(folder / "crc_tcga.csv.gz", **SAMPLING)
    subtypes = pd.read_csv(folder / "crc_tcga_samples.csv", index_col=0)["subtype"]
    summary = nb.unmixing_summary(idata)
    means = nb.score_tables(idata)["mean"].groupby(subtypes).mean()
    rows = [{"markers": f["markers"], **means[f["name"]].to_dict()} for f in summary["factors"]]
    return {"factors": rows, "converged": summary["converged"]}


def speed(folder, n_samples, n_timed=20):
    """Mixtures of LM22's 22 types, of which half are absent, seen on another platform."""
    rng, path = np.random.default_rng(0), folder / "newman_pbmc_signatures.csv.gz"
    reference = pd.read_csv(path, index_col=0)
    shape = len(reference), n_samples
    shares = rng.dirichlet(np.where(np.arange(22) % 2, 0.02, 2), n_samples)
    platform = rng.lognormal(0, 0.5, (len(reference), 1)) * rng.lognormal(0, 0.2, reference.shape)
    frame = (reference * platform) @ shares.T * rng.lognormal(0, 0.2, shape)
    with tempfile.TemporaryDirectory() as scratch:
        matrix, out = Path(scratch) / "matrix.csv", Path(scratch) / "out"
        frame.add_prefix("sample_").to_csv(matrix)
        command = [sys.executable, "-m", "nobias_ppl", "unmix", matrix, "--reference", path]
        cost = run_measured([*command, "--out", out, "--cores", "1", "--seed", "1", "--no-report"])
        summary = json.loads((out / "summary.json").read_text())
        found = pd.read_csv(out / "scores.csv", index_col=0)[reference.columns].to_numpy()
    began = time.process_time()
    peer = support_vectors(frame.iloc[:, :n_timed], reference)
    return {
        "samples": n_samples,
        "CPU s": cost.cpu_seconds,
        "peak MB": cost.peak_memory_mb,
        "converged": summary["converged"],
        "RMSE": np.sqrt(((found - shares) ** 2).mean()),
        "ν-SVR CPU s": (time.process_time() - began) * n_samples / n_timed,
        "ν-SVR RMSE": np.sqrt(((peer - shares[:n_timed]) ** 2).mean()),
    }


def _with_mean(rows, *more):
    keys = ("RMSE", "coverage", "width", "ν-SVR", "NNLS")
    mean = {"case": "mean"} | {key: np.mean([row[key] for row in rows]) for key in keys}
    return markdown_table([*rows, mean, *more])


def main():
    folder = shared_folder() / "data" / "tissues"
    about = json.loads((folder / "manifest.json").read_text())
    results = {
        "cytometry": [tissue(folder, about, case) for case in CYTOMETRY],
        "cells": [tissue(folder, about, case, case) for case in PSEUDO_BULKS],
        "sorted": tissue(folder, about, "finotello_pbmc", "zheng_sorted"),
        "interferon": interferon(folder),
        "cohort": cohort(folder),
        "speed": [speed(folder, n_samples) for n_samples in (100, 1000)],
    }
    write_page(save_results("unmixing_tissues", results))


def write_page(results):
    save_page(
        "unmixing_tissues",
        "Unmixing blood and tumours",
        [
            "**Every set on this page was in view while the defaults were chosen**, so expect "
            "somewhat larger errors on other tissues.",
            "The reference's types are summed into the measured ones, draw by draw. Both sides are "
            "then scaled to sum to one, except in `racle_melanoma`, whose truth is a share of all "
            f"cells. Coverage is of 95% intervals, to within {TOLERANCE}. *other* is its mean "
            "share, and the next two columns count samples. ν-SVR and NNLS are RMSEs of "
            "[plain implementations](../unmixing_peers.py) on our marker genes, not of the "
            "authors' programs. Neither has a share for what the reference lacks.",
            "## Cytometry, with a published signature matrix",
            "The data are those of Newman et al. (2015, 2019), Finotello et al. (2019), Racle et "
            "al. (2017) and Qiao et al. (2012).",
            _with_mean(results["cytometry"]),
            "## A reference of single cells",
            "The pseudo-bulks pool cells of other donors than the reference's, from Kang et al. "
            "(2018) and Baron et al. (2016). The sorted cells of Zheng et al. (2017) have five "
            "types, and their CD4 includes the regulatory T cells.",
            _with_mean(results["cells"], results["sorted"]),
            "## Activation is not composition",
            "`--compare` on `kang_pseudobulk`, half of whose samples were treated with interferon.",
            markdown_table(results["interferon"]),
            "## A cohort without a reference",
            "The mean share of each factor of 92 colorectal tumours (TCGA 2012), by consensus "
            "subtype. CMS4 is the one rich in stroma. The run "
            f"{'converges' if results['cohort']['converged'] else 'does not converge'}.",
            markdown_table(results["cohort"]["factors"]),
            "## Time with 22 types",
            "The whole command without its report, on one core and with warm caches, on simulated "
            "mixtures of LM22's 547 genes. ν-SVR fits each sample alone and gives no interval. It "
            "ran on the first 20, and its time is scaled to them all.",
            markdown_table(results["speed"]),
        ],
    )


if __name__ == "__main__":
    main()
