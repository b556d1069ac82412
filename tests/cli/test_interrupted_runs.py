"""A killed command, resumed, gives exactly what it would have given."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from nobias_ppl.cli.main import main
from nobias_ppl.files.result_folder import CHECKPOINT, load_result

# The command itself, but with checkpoints often enough to land inside a short run.
EAGER = (
    "import sys; from nobias_ppl.inference import sampling; from nobias_ppl.cli.main import main\n"
    "sampling.CHECKPOINT_SECONDS = 0.1; sys.exit(main())"
)


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    tracks = str(tmp_path_factory.mktemp("input") / "tracks.csv")
    main(["simulate", "tracks", "--tracks=100", "--seed=1", f"--out={tracks}"])
    options = "--unit um --frame-interval 0.04 --chains 2 --draws 150 --tune 50"
    options += " --exposure 0.04 --max-states 3 --motion brownian"
    return ["fit", tracks, *options.split(), "--no-classify", "--no-report"]


def interrupt(command, checkpoint, signal_number):
    """Signal the command once two checkpoints are written, and wait until its workers end too.

    Ctrl-C reaches the whole process group. A kill reaches only the parent.
    """
    with subprocess.Popen(
        [sys.executable, "-c", EAGER, *command],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        written = set()
        while len(written) < 2 and process.poll() is None:
            with suppress(FileNotFoundError):
                written.add(checkpoint.stat().st_mtime_ns)
            time.sleep(0.005)
        (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
        errors = process.communicate(timeout=60)[1]
    return process.returncode, errors


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_resume_gives_the_uninterrupted_result(fit, tmp_path, capsys, signal_number, status):
    broken, whole = tmp_path / "broken", tmp_path / "whole"
    command = [*fit, f"--out={broken}"]
    returned, errors = interrupt([*command, "--cores=2"], broken / CHECKPOINT, signal_number)
    assert returned == status
    assert "Traceback" not in errors
    assert not (broken / "summary.json").exists()

    assert main([*command, "--resume", "--draws=151"]) == 2
    assert "other input or settings" in capsys.readouterr().err
    assert main([*command, "--resume", "--cores=1"]) == 0
    resumed, summary = load_result(broken)
    assert main([*fit, f"--out={whole}", f"--seed={summary['seed']}", "--cores=1"]) == 0
    assert resumed["posterior"].equals(load_result(whole)[0]["posterior"])
    for name in ("states.csv", "steps.csv"):
        assert (broken / name).read_bytes() == (whole / name).read_bytes()
    assert sorted(os.listdir(broken)) == sorted(os.listdir(whole))
