import json

import numpy as np
import pandas as pd

from nobias_ppl.cli.main import main
from nobias_ppl.tracks.simulate.switching import simulate_tracks


def test_the_command_passes_on_every_kind_and_effect(tmp_path):
    options = (
        "--D 0.1 0.2 0.3 --exponent 0.5 1 none --radius none 0.1 none --speed 0 0 2 --spread 0.3 "
        "--localization-error 0.01 0.03 --error-spread 0.2 --stray-spots 0.05 --link-radius 2 "
        "--switch-rate 3 --tracks 20 --seed 1"
    )
    assert main(["simulate", "tracks", *options.split(), f"--out={tmp_path / 'a.csv'}"]) == 0
    tracks, _ = simulate_tracks(
        [0.1, 0.2, 0.3], exponent=[0.5, 1, 1], radius=[None, 0.1, None], speed=[None, None, 2],
        spread=0.3, localization_error=[0.01, 0.03], error_spread=0.2, stray_spots=0.05,
        link_radius=2, rates=np.ones((3, 3)), n_tracks=20, random_seed=1,
    )  # fmt: skip
    table = pd.read_csv(tmp_path / "a.csv")
    np.testing.assert_allclose(table[["x", "y"]], tracks.positions, atol=1e-4)
    truth = json.loads((tmp_path / "a.json").read_text())
    assert truth["motion"] == ["fractional", "confined", "directed"]
    assert truth["radius"] == [None, 0.1, None]
