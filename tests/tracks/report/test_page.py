import base64
import dataclasses
import json
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from defusedxml import ElementTree
from PIL import Image

from nobias_ppl.cli.main import main
from nobias_ppl.files.result_folder import ResultFolder, provenance
from nobias_ppl.page.content import estimate, new_figure, number
from nobias_ppl.page.style import report_style, save_figure
from nobias_ppl.reports import write_report
from nobias_ppl.tracks.data import Tracks
from nobias_ppl.tracks.fit import fit_tracks
from nobias_ppl.tracks.simulate.switching import simulate_tracks
from nobias_ppl.tracks.states.summary import summary_dict
from tests.draft_figures import draft_figures  # noqa: F401

NAME = '<script>alert("x")</script> $\\frac{$ & {{ 7*7 }} 細胞.csv'
ALWAYS = {"spectrum", "states", "tracks", "jump_lengths", "state_count"}
CHAINS, SWITCHING = {"ranks", "autocorrelation"}, {"transitions", "dwell_times", "state_maps"}


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.text, self.tags, self.addresses = "", set(), []
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def figures(folder, suffix=".png"):
    return {path.stem for path in (folder / "figures").glob(f"*{suffix}")}


@pytest.fixture(scope="module")
def result(known_fit, tmp_path_factory):
    """A stored, classified result with no report, on which ``nobias report`` has then run."""
    folder, idata = tmp_path_factory.mktemp("result"), known_fit([0.02, 0.2, 2.0], n_tracks=200)
    tracks = dataclasses.replace(Tracks.from_dataset(idata["tracks"]), notes=(f"Read {NAME}.",))
    idata["tracks"] = tracks.to_dataset()
    summary = summary_dict(idata) | {"warnings": [f"Mind {NAME}."]}
    del summary["slow_share"], summary["mobile_D"]
    for state, kind in zip(summary["states"], ("FBM", "BM", "undetermined"), strict=True):
        state |= {
            "diffusion_type": kind,
            "type_probabilities": dict.fromkeys(("BM", "FBM", "CTRW", "LW"), 0.25),
            "alpha": 0.5,
            "D_is_apparent": kind == "FBM",
            "type_note": "Too few segments." if kind == "undetermined" else None,
        }
    ResultFolder(folder, {}).save(summary, idata=idata)
    assert main(["report", str(folder)]) == 0
    return folder


def test_the_page_is_self_contained_and_has_every_figure(result):
    wanted = ALWAYS | CHAINS | SWITCHING | {"step_correlation", "diffusion_types", "angles"}
    assert figures(result) == figures(result, ".svg") == figures(result, ".pdf") == wanted
    assert figures(result, ".csv") == wanted
    embedded = {
        base64.b64decode(address.removeprefix("data:image/png;base64,"))
        for address in Page(result).addresses
        if not address.startswith("#")
    }
    assert embedded == {path.read_bytes() for path in result.glob("figures/*.png")}


def test_figures_fit_a_journals_columns_with_nothing_cut_off(result):
    for path in result.glob("figures/*.png"):
        with Image.open(path) as image:
            assert image.info["dpi"] == pytest.approx((300, 300), abs=0.1)
            assert round(25.4 * image.width / 300) in (89, 136, 183)
            pixels = np.asarray(image.convert("L"))
        assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255, path.name
    legend = set(ElementTree.parse(result / "figures" / "spectrum.svg").getroot().itertext())
    assert "State 1: D = 0.2 µm²/s" in legend


def test_the_answer_and_warnings_come_first(result):
    text, summary = Page(result).text, json.loads((result / "summary.json").read_text())
    parts = ["3 diffusive states", "Mind ", "Bound fraction", "Free D"]
    parts += [estimate(summary["states"][0]["D"]) + " *", "Read <"]
    parts += ["State 2: Too few segments.", "exposure was fixed at 40 ms", "seed 77"]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
    assert "did not converge" not in text


def test_names_stay_text_in_the_page(result):
    page = Page(result)
    assert "script" not in page.tags
    assert page.text.count(NAME) == 2


def test_names_stay_text_in_figures_whatever_the_users_settings(tmp_path):
    with matplotlib.rc_context({"text.usetex": True}), report_style():
        figure = new_figure()
        figure.subplots().set(title=NAME, xscale="log", xlim=(0.001, 10))
        save_figure(figure, tmp_path / "named")
    labels = {
        text.strip() for text in ElementTree.parse(tmp_path / "named.svg").getroot().itertext()
    }
    assert {NAME, "0.001", "10"} <= labels


def test_rebuilding_gives_the_same_report_and_spares_other_files(result):
    (result / "figures" / "mine.txt").write_text("kept")
    before = {path: path.read_bytes() for path in result.rglob("*") if path.is_file()}
    (result / "report.html").write_text("stale")
    assert main(["report", str(result)]) == 0
    assert before == {path: path.read_bytes() for path in result.rglob("*") if path.is_file()}


def test_a_folder_without_a_result_exits_2(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "holds no result" in capsys.readouterr().err


@pytest.mark.usefixtures("draft_figures")
@pytest.mark.parametrize(
    ("D", "options", "wanted", "phrase"),
    [
        ([0.5], {"chains": 1, "dims": 1}, CHAINS | {"step_correlation"}, "1 diffusive state,"),
        (
            [1e-5, 1.0],
            {"n_steps": 1, "draws": 1, "rates": np.zeros((2, 2))},
            SWITCHING,
            "below 1.0e-05",
        ),
        (
            np.outer(2.0 ** np.arange(7), [1, 2, 3]),
            {"model": "paper", "dims": 3, "draws": 5},
            SWITCHING | {"step_correlation", "angles"},
            "D along z",
        ),
    ],
    ids=["one state", "single steps that never switch", "seven states in 3-D"],
)
def test_unusual_unconverged_fits(known_fit, tmp_path, D, options, wanted, phrase):
    idata = known_fit(D, n_tracks=300, **options)
    idata.attrs |= {"converged": 0, "max_rhat": np.inf}
    write_report(tmp_path, idata, summary_dict(idata) | provenance(idata))
    text = Page(tmp_path).text
    assert figures(tmp_path) == ALWAYS | wanted
    assert text.index("The run did not converge") < text.index(phrase)


@pytest.mark.usefixtures("draft_figures")
def test_a_fit_with_kinds_of_motion(tmp_path):
    tracks, _ = simulate_tracks(
        [0.25, 1.0],
        radius=[0.12, None],
        n_tracks=150,
        n_steps=20,
        frame_interval=0.01,
        random_seed=1,
    )
    states = [{"motion": "confined", "D": 0.2, "radius": 0.1}, {"D": 1.0}]
    idata = fit_tracks(tracks, states=states, chains=1, draws=40, tune=10, random_seed=1)
    idata.attrs["converged"] = 1
    idata["checks"]["observed"][0] *= 1.5
    summary = summary_dict(idata) | provenance(idata)
    write_report(tmp_path, idata, summary)
    page = Page(tmp_path)
    radius = number(1000 * summary["states"][0]["radius"]["mean"], 2)
    D = estimate(summary["states"][0]["apparent_D"])
    parts = [
        "The fit check failed",
        f"confined to {radius} nm",
        D,
        "FAILED",
        "independent proposals",
    ]
    places = [page.text.index(part) for part in [*parts, "Berglund 2010. Statistics"]]
    assert places == sorted(places) and "details" in page.tags
    assert figures(tmp_path, ".csv") == figures(tmp_path) > {"msd", "jump_lengths"}
    clouds = pd.read_csv(tmp_path / "figures" / "states.csv").groupby("state")["D"].mean()
    np.testing.assert_allclose(clouds, [s["apparent_D"]["mean"] for s in summary["states"]], 1e-3)

    jumps = pd.read_csv(tmp_path / "figures" / "jump_histogram.csv").query("lag == 1")
    lengths = np.linalg.norm(np.diff(tracks.positions, axis=0)[tracks.steps], axis=1)
    counts = np.histogram(lengths, idata["checks"]["jump_edge"])[0]
    np.testing.assert_allclose(jumps["observed"] * len(lengths), counts, atol=0.1)
    assert (abs(jumps["predicted"] * len(lengths) - counts) < 5 * np.sqrt(counts + 4)).all()
    angles = pd.read_csv(tmp_path / "figures" / "angles.csv")
    back = angles.query("angle > 90").groupby("state")[["observed", "predicted"]].sum()
    assert back["observed"][0] > 0.5 > back["observed"][1]  # the corral and noise, against blur
    np.testing.assert_allclose(back["observed"], back["predicted"], atol=4 * 0.5 / np.sqrt(1000))

    msd = pd.read_csv(tmp_path / "figures" / "msd.csv")
    np.testing.assert_allclose(msd["observed"], msd["predicted"], rtol=0.25)
    free = msd[msd["state"] == 1]
    np.testing.assert_allclose(free["without_camera"], 2 * free["lag"], rtol=0.15)


def test_numbers_keep_three_digits():
    values = (0.012345, 1234.5, 0, 2.5e-7, None)
    assert [number(value) for value in values] == ["0.0123", "1230", "0", "2.50e-07", "∞"]
