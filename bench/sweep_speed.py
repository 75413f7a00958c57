#!/usr/bin/env python3
"""Times a whole sweep beside the paper's schedule at PyTorch `dense`'s rate, and two workers beside one.

The spec's training corpus must be TextEE JSON lines. Every run starts from an empty state.

usage: sweep_speed.py SPEC --out DIR
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

from cnn_speed import ROOT, commands, rate

WORKERS = 2
PAPER_EPOCHS = 7


def paper_candidates(spec: dict[str, Any], train: Path) -> int:
    """The candidates that the paper's schedule trains on, leaving out the few sentences that only seeds add to D'."""
    type_of = {label: name for name, labels in spec["types"].items() for label in labels}
    with train.open(encoding="utf-8") as lines:
        sentences = [
            (len(s["tokens"]), {type_of.get(event["event_type"]) for event in s["event_mentions"]} - {None})
            for s in map(json.loads, lines)
        ]
    tokens = sum(length for target in spec["types"] for length, types in sentences if types - {target})
    sizes, seeded = len(spec["seeds"]), sum(size > 0 for size in spec["seeds"])
    runs = {"cnn-target": seeded, "cnn-union": sizes, "cnn-two-stage": sizes + seeded}
    draws: int = spec.get("draws", 1)
    return PAPER_EPOCHS * tokens * draws * sum(runs.get(method, 0) for method in spec["methods"])


def sweep(spec: Path, out: Path, workers: int) -> tuple[float, float]:
    """Seconds, and the peak resident MB of the largest process."""
    with tempfile.TemporaryDirectory() as state:
        command = [str(ROOT / "target/release/evgraft"), "sweep", "run", str(spec), f"--out={out}"]
        start = time.perf_counter()
        process = subprocess.Popen([*command, f"--state={state}", f"--workers={workers}"])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit("the sweep failed")
        return time.perf_counter() - start, usage.ru_maxrss / 1000


def scaling(spec: Path) -> tuple[float, float]:
    """Seconds with one worker and with two, on the spec's first two types at its largest seed size."""
    text = spec.read_text(encoding="utf-8")
    parsed = tomllib.loads(text)
    part = f"seeds = [{max(parsed['seeds'])}]\ntargets = {json.dumps(list(parsed['types'])[:2])}"
    with (
        tempfile.NamedTemporaryFile("w", dir=spec.parent, suffix=".toml") as file,
        tempfile.TemporaryDirectory() as out,
    ):
        file.write(re.sub(r"(?m)^seeds = .*$", lambda _: part, text))
        file.flush()
        return sweep(Path(file.name), Path(out), 1)[0], sweep(Path(file.name), Path(out), WORKERS)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    spec = tomllib.loads(args.spec.read_text(encoding="utf-8"))
    train = args.spec.parent / spec["corpus"]["train"]

    dense = rate(commands(str(train), "shuffled", 50, 10)[2])
    paper = paper_candidates(spec, train) / dense / WORKERS
    seconds, peak = sweep(args.spec, args.out, WORKERS)
    one, two = scaling(args.spec)
    print(f"the paper's schedule at {dense:.0f} candidates a second on {WORKERS} cores: {paper / 3600:.1f} h")
    print(f"evgraft: {seconds:.0f} s, {paper / seconds:.0f}x; largest process {peak:.0f} MB")
    print(f"one worker {one:.1f} s, two {two:.1f} s: {one / two:.2f}x")


if __name__ == "__main__":
    main()
