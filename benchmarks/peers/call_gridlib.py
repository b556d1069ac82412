"""Run GRIDLib in its own environment: ``python call_gridlib.py JOB.json ANSWER.json``.

The job is a list of experiments. Each has, by frame interval, the times and counts of its survival
curve. The answer has each one's spectrum of rates, and the CPU time of its fit.
"""

import json
import sys
import time
from pathlib import Path

import gridlib
import numpy as np

SETTINGS = {"k_min": 1e-3, "k_max": 1e1, "N": 200, "scale": "log", "reg_weight": 0.01}
"""Those of the example in ``fit_grid``'s documentation."""

answers = []
for curves in json.loads(Path(sys.argv[1]).read_text()):
    data = {
        f"{interval}s": {name: np.array(values, float) for name, values in curve.items()}
        for interval, curve in curves.items()
    }
    began = time.process_time()
    found = gridlib.fit_grid(SETTINGS | {"fit_a": True, "a_fixed": None}, data, disp=False)["grid"]
    seconds = time.process_time() - began
    answers.append({"rates": found["k"].tolist(), "weights": found["s"].tolist(), "cpu": seconds})
Path(sys.argv[2]).write_text(json.dumps({"version": gridlib.__version__, "answers": answers}))
