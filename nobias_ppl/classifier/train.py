"""Retrain the classifier from simulations: ``python -m nobias_ppl.classifier.train --out DIR``."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from nobias_ppl.classifier.network import load_weights, save_weights
from nobias_ppl.classifier.training.experiments import CUTS, known_states
from nobias_ppl.classifier.training.keras_models import import_keras
from nobias_ppl.classifier.training.train_network import train_network
from nobias_ppl.classifier.training.train_pooling import train_pooling


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="The defaults are those of the shipped weights.")
    add = parser.add_argument
    add("--out", type=Path, required=True, help="folder for the two weight files")
    add("--seed", type=int, default=0)
    add("--batches", type=int, default=20_000, help="of 256 simulated tracks")
    add(
        "--experiments",
        type=int,
        nargs=3,
        default=(40, 120, 2000),
        metavar="N",
        help="for pooling, cut by the camera model, the paper's model and known parameters",
    )
    stage = parser.add_mutually_exclusive_group().add_argument
    stage("--network-only", action="store_true", help="stop before pooling")
    stage("--pooling-only", action="store_true", help="keep the network.npz that is in --out")
    args = parser.parse_args(argv)
    if max(args.experiments) < 2:
        parser.error("--experiments needs at least 2 of one sort, since some are held out.")

    if not args.pooling_only:
        save_weights(train_network(args.seed, args.batches), args.out / "network.npz")
    if args.network_only:
        return
    recurrent, states = load_weights(args.out / "network.npz"), []
    for cut, count in zip(CUTS, args.experiments, strict=True):
        for index in range(count):
            states += known_states(args.seed, index, cut, recurrent)
        print(f"Cut {count} experiments ({cut}): {len(states)} states so far.", flush=True)
    save_weights(train_pooling(args.seed, states), args.out / "pooling.npz")


if __name__ == "__main__":
    import_keras()
    from tensorflow import config

    # With one thread, sums keep their order, and a seed gives the same weights again.
    config.threading.set_intra_op_parallelism_threads(1)
    config.threading.set_inter_op_parallelism_threads(1)
    main()
