import numpy as np
import pytest
from scipy.special import softmax

from nobias_ppl.classifier import network, train
from nobias_ppl.classifier.evidence import POOLED_FEATURES
from nobias_ppl.classifier.features import describe
from nobias_ppl.classifier.fine_tuning import load_network, network_examples
from nobias_ppl.classifier.states import classify_states
from nobias_ppl.classifier.training.examples import draw_examples
from nobias_ppl.classifier.training.keras_models import build_pooling, loss
from nobias_ppl.classifier.training.train_network import train_network
from nobias_ppl.classifier.training.train_pooling import best_scale
from nobias_ppl.classifier.whole_tracks import classify_tracks
from nobias_ppl.errors import InputError
from nobias_ppl.tracks.simulate.anomalous import Motion, simulate_mixture
from tests.classifier.test_states import result_with


def test_numpy_runs_both_networks_as_keras_does():
    rng = np.random.default_rng(0)
    features = describe(draw_examples(rng, 64, 5, 60)[0])
    summaries = rng.normal(size=(20, POOLED_FEATURES)).astype(np.float32)
    pooling = build_pooling()
    pooling.set_weights(network.shipped("pooling"))
    for name, model, run, inputs in (
        ("network", load_network(), network.recurrent, list(features)),
        ("pooling", pooling, network.dense, [summaries]),
    ):
        expected = model(inputs if len(inputs) > 1 else inputs[0], training=False)
        np.testing.assert_allclose(run(network.shipped(name), *inputs), expected, atol=1e-3)


@pytest.fixture(scope="module")
def subdiffusive():
    return simulate_mixture([Motion("FBM", 0.5, 0.4)], n_tracks=20, n_steps=12, random_seed=0)


def test_a_changed_network_is_the_one_that_answers(subdiffusive):
    (tracks, states), model = subdiffusive, load_network()
    fit = result_with(tracks, states, 1)
    (own,), (passed,) = classify_states(fit), classify_states(fit, network=model)
    assert passed["type_probabilities"] == pytest.approx(own["type_probabilities"], abs=1e-3)

    # With only its biases left, the last layer states the same answer for every track.
    shares, last = np.array([0.1, 0.1, 0.1, 0.1, 0.4, 0.2]), model.layers[-1]
    last.set_weights([0 * last.get_weights()[0], np.append(np.log(shares), np.zeros(6))])
    table = classify_tracks(tracks, network=model)
    alpha = (0.1 * (1 + 0.5 + 1.5 + 0.5) + 0.4 * 1.5) / 0.8
    found = table[["p_BM", "p_FBM", "p_CTRW", "p_LW", "alpha", "confinement"]]
    np.testing.assert_allclose(found, [[1 / 8, 1 / 4, 1 / 8, 1 / 2, alpha, 0.2]] * 20, atol=1e-6)
    changed = classify_states(fit, network=model)[0]["type_probabilities"]
    assert changed["LW"] > 10 * own["type_probabilities"]["LW"]
    assert classify_states(fit) == [own]


def test_examples_score_the_true_labels_best(subdiffusive):
    tracks, _ = subdiffusive

    def mean_loss(name, alpha):
        x, y = network_examples(tracks, [name] * 20, [alpha] * 20)
        return float(np.mean(loss(y, network.recurrent(network.shipped("network"), *x))))

    assert mean_loss("FBM", 0.4) < min(
        mean_loss("FBM", 1.6), mean_loss("FBM", 0.9), mean_loss("LW", 1.5)
    )
    with pytest.raises(InputError, match="'walk' is no type"):
        mean_loss("walk", 1)
    with pytest.raises(InputError, match="12 finite numbers"):
        classify_tracks(tracks, network=lambda features: features[1])


@pytest.mark.slow
def test_fine_tuning_teaches_the_network_new_labels(subdiffusive):
    (tracks, _), model = subdiffusive, load_network()
    model.fit(*network_examples(tracks, ["CTRW"] * 20, [0.5] * 20), epochs=200, verbose=0)
    assert classify_tracks(tracks)["p_CTRW"].mean() < 0.2
    assert classify_tracks(tracks, network=model)["p_CTRW"].mean() > 0.8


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
