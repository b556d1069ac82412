import numpy as np
import pytest
from scipy.special import softmax

from nobias_ppl.classifier import network, train
from nobias_ppl.classifier.evidence import POOLED_FEATURES
from nobias_ppl.classifier.features import describe
from nobias_ppl.classifier.training.examples import draw_examples
from nobias_ppl.classifier.training.keras_models import build_network, build_pooling
from nobias_ppl.classifier.training.train_network import train_network
from nobias_ppl.classifier.training.train_pooling import best_scale


def test_numpy_runs_both_networks_as_keras_does():
    rng = np.random.default_rng(0)
    features = describe(draw_examples(rng, 64, 5, 60)[0])
    summaries = rng.normal(size=(20, POOLED_FEATURES)).astype(np.float32)
    for name, model, run, inputs in (
        ("network", build_network(), network.recurrent, list(features)),
        ("pooling", build_pooling(), network.dense, [summaries]),
    ):
        model.set_weights(network.shipped(name))
        expected = model(inputs if len(inputs) > 1 else inputs[0], training=False)
        np.testing.assert_allclose(run(network.shipped(name), *inputs), expected, atol=1e-3)


def test_calibration_undoes_logits_that_are_twice_too_large():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (20_000, 6))
    chosen = rng.multinomial(1, softmax(logits, axis=1))
    assert best_scale(2 * logits, chosen) == pytest.approx(0.5, abs=0.02)


@pytest.mark.slow
def test_retraining_is_seeded_and_writes_weights_of_the_shipped_shapes(tmp_path):
    train.main(
        ["--out", str(tmp_path), *["--seed", "3", "--batches", "2", "--experiments", "0", "1", "2"]]
    )
    for name in ("pooling", "network"):
        new = network.load_weights(tmp_path / f"{name}.npz")
        assert [array.shape for array in new] == [array.shape for array in network.shipped(name)]
        assert all(np.isfinite(array).all() for array in new)
    for first, second in zip(new, train_network(3, 2), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-5)
