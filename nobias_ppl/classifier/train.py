"""Retrain the classifier from simulations: ``python -m nobias_ppl.classifier.train --out DIR``."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from nobias_ppl.classifier.backend import import_keras, load_weights, save_weights
from nobias_ppl.classifier.network import build_network
from nobias_ppl.classifier.training.experiments import cut_experiment
from nobias_ppl.classifier.training.train_network import train_network
from nobias_ppl.classifier.training.train_pooling import known_states, train_pooling


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="The defaults are those of the shipped weights.")
    parser.add_argument("--out", type=Path, required=True, help="folder for the two weight files")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batches", type=int, default=20_000, help="of 256 simulated tracks")
    parser.add_argument(
        "--experiments", type=int, default=600, help="fits that pooling learns from"
    )
    parser.add_argument(
        "--pooling-only", action="store_true", help="keep the network.npz that is in --out"
    )
    args = parser.parse_args(argv)

    if args.pooling_only:
        recurrent = load_weights(build_network(), args.out / "network.npz")
    else:
        recurrent = train_network(args.seed, args.batches)
        save_weights(recurrent, args.out / "network.npz")
    # A single chain runs in this process, so nothing forks after TensorFlow has loaded.
    experiments = (cut_experiment(args.seed, index) for index in range(args.experiments))
    states = known_states(experiments, recurrent)
    save_weights(train_pooling(args.seed, states), args.out / "pooling.npz")
    print(f"Fitted pooling to {len(states)} states, and wrote {args.out}.")


if __name__ == "__main__":
    import_keras()
    from tensorflow import config

    # With one thread, sums keep their order, and a seed gives the same weights again.
    config.threading.set_intra_op_parallelism_threads(1)
    config.threading.set_inter_op_parallelism_threads(1)
    main()
