#!/usr/bin/env python3
"""Times evgraft's CNN beside PyTorch's on one thread, and prints the rates and their ratios as a Markdown table.

usage: cnn_speed.py CORPUS.jsonl [--seconds 5] [--rounds 3]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# What is timed: a label, the mode and the batch size.
JOBS = [
    ("training, sentence order", "sentence", 50),
    ("training, shuffled", "shuffled", 50),
    ("prediction", "predict", 50),
    ("prediction, batch 512", "predict", 512),
]


def rate(command: list[str]) -> float:
    environment = {**os.environ, "RAYON_NUM_THREADS": "1"}
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return float(json.loads(output)["candidates_per_second"])


def commands(corpus: str, mode: str, batch: int, seconds: float) -> list[list[str]]:
    """evgraft, then PyTorch `tuned`, then PyTorch `dense`."""
    ours = [str(ROOT / "target/release/examples/cnn_speed"), corpus, mode, str(batch), str(seconds)]
    peer = [sys.executable, str(ROOT / "bench/torch_cnn.py"), corpus, f"--batch={batch}", f"--seconds={seconds}"]
    peer += ["--order=sentence", "--predict"] if mode == "predict" else [f"--order={mode}"]
    return [ours, [*peer, "--model=tuned"], [*peer, "--model=dense"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    print("| candidates a second | evgraft | `tuned` | `dense` | over `tuned` | over `dense` |")
    print("|---|--:|--:|--:|--:|--:|")
    for label, mode, batch in JOBS:
        # The three take turns, so that a slow spell of the machine falls on all of them.
        rounds = [[rate(c) for c in commands(args.corpus, mode, batch, args.seconds)] for _ in range(args.rounds)]
        ours, tuned, dense = (statistics.median(rates) for rates in zip(*rounds, strict=True))
        print(f"| {label} | {ours:,.0f} | {tuned:,.0f} | {dense:,.0f} | {ours / tuned:.1f}x | {ours / dense:.0f}x |")


if __name__ == "__main__":
    main()
