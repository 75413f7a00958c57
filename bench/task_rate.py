#!/usr/bin/env python3
"""Times near-empty tasks on evgraft beside Ray Tune, Optuna and HyperQueue, and prints Markdown tables.

It needs Linux, `unshare`, `ip`, `etcd`, an evgraft built with `--features etcd`, and
`pip install 'ray[tune]' optuna hyperqueue`. Every server that it starts listens on loopback.
"""

import argparse
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

# A label, the name in task_rate_peers.py, and a number of tasks that takes some seconds.
PEERS = [
    ("Ray Tune, actors reused", "ray", 100),
    ("Optuna, SQLite", "optuna-sqlite", 300),
    ("Optuna, journal file", "optuna-journal", 2_000),
    ("HyperQueue, no journal", "hyperqueue", 5_000),
]
CORES = len(os.sched_getaffinity(0))
ISOLATED = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-c"]
ISOLATED += ['ip link set lo up && hostname localhost && exec "$@"', "sh"]


@dataclass
class Process:
    handle: subprocess.Popen[str]

    def wait_for(self, pattern: str) -> str:
        """The next line of its output that matches."""
        assert self.handle.stdout
        seen = []
        for line in self.handle.stdout:
            if re.search(pattern, line):
                return str(line).strip()
            seen.append(line)
        sys.exit(f"{self.handle.args!r} ended before it said {pattern!r}:\n{''.join(seen)}")

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.handle.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def running(command: list[str], folder: Path, output: int = subprocess.PIPE) -> Iterator[Process]:
    environment = {**os.environ, "EVGRAFT_CACHE": str(folder / "cache")}
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT, text=True
    ) as handle:
        try:
            yield Process(handle)
        finally:
            handle.kill()


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def free_url() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def etcd(folder: Path) -> Iterator[str]:
    clients, peers = free_url(), free_url()
    flags = [f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}", f"--listen-peer-urls={peers}"]
    flags += [f"--initial-advertise-peer-urls={peers}", f"--initial-cluster=default={peers}"]
    with running(["etcd", *flags], folder, subprocess.DEVNULL) as server:
        while server.handle.poll() is None:
            try:
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{clients}/health").close()
                break
            except OSError:
                time.sleep(0.05)
        yield clients


def write_sweep(folder: Path, cells: int) -> None:
    """Each cell has a draw of its own, and so is a task of its own."""
    events = [{"event_type": label, "trigger": {"start": at, "end": at + 1}} for at, label in [(1, "Go"), (3, "Say")]]
    line = {"doc_id": "d", "wnd_id": "w", "tokens": ["they", "went", "and", "said"], "event_mentions": events}
    (folder / "corpus.jsonl").write_text(json.dumps(line) + "\n")
    (folder / "sweep.toml").write_text(
        f"methods = ['lookup']\nseeds = [1]\ndraws = {cells}\ntargets = ['Go']\n"
        "corpus = { train = 'corpus.jsonl', test = 'corpus.jsonl' }\ntypes = { Go = ['Go'], Say = ['Say'] }\n"
    )


@contextmanager
def orchestrator(binary: str, folder: Path, store: list[str]) -> Iterator[tuple[Process, str]]:
    with running([binary, "serve", "--listen=127.0.0.1:0", "--log=info", *store], folder) as server:
        yield server, server.wait_for("^http://")


def sweep_command(binary: str, url: str) -> list[str]:
    return [binary, "sweep", "run", "sweep.toml", "--out=out", f"--server={url}"]


def time_sweep(binary: str, cells: int, on_etcd: bool) -> tuple[float, float]:
    """The seconds from starting the client until the sweep's end is durable, and the orchestrator's peak memory."""
    with scratch() as folder, ExitStack() as stack:
        write_sweep(folder, cells)
        store = [f"--etcd={stack.enter_context(etcd(folder))}", "--artifacts=blobs"] if on_etcd else ["--state=state"]
        server, url = stack.enter_context(orchestrator(binary, folder, store))
        stack.enter_context(running([binary, "worker", f"--server={url}", f"--slots={CORES}"], folder))
        server.wait_for("worker .* joined")
        started = time.perf_counter()
        stack.enter_context(running(sweep_command(binary, url), folder))
        submitted, ended = server.wait_for("sweep 1 submitted"), server.wait_for("sweep 1 ended")
        seconds = time.perf_counter() - started
        if "reused=0" not in submitted or f"done={cells} " not in ended:
            sys.exit(f"not every cell was executed:\n{submitted}\n{ended}")
        return seconds, server.peak_mb()


def time_status(binary: str, url: str) -> float:
    started = time.perf_counter()
    subprocess.run([binary, "sweep", "status", "1", f"--server={url}"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def time_restart(binary: str, cells: int) -> tuple[float, float]:
    """With every cell still to run: the seconds from a restart to a first answer, and those of a later answer."""
    with scratch() as folder:
        write_sweep(folder, cells)
        with (
            orchestrator(binary, folder, ["--state=state"]) as (server, url),
            running(sweep_command(binary, url), folder),
        ):
            server.wait_for("sweep 1 submitted")
        started = time.perf_counter()
        with orchestrator(binary, folder, ["--state=state"]) as (_, url):
            time_status(binary, url)
            return time.perf_counter() - started, statistics.median(time_status(binary, url) for _ in range(5))


def time_peer(peer: str, tasks: int) -> float:
    with scratch() as folder:
        script = Path(__file__).resolve().with_name("task_rate_peers.py")
        command = [*ISOLATED, sys.executable, str(script), peer, str(tasks), str(CORES), str(folder)]
        environment = {**os.environ, "RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": str(folder)}
        finished = subprocess.run(command, check=False, env=environment, capture_output=True, text=True)
        if finished.returncode:
            sys.exit(f"{peer} failed:\n{finished.stderr}")
        return float(finished.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=os.path.abspath, help="the evgraft to time")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every number of tasks")
    parser.add_argument("--no-etcd", action="store_true", help="time the embedded store alone")
    args = parser.parse_args()

    def scaled(tasks: int) -> int:
        return max(2, round(tasks * args.scale))

    rates = [(label, scaled(tasks), scaled(tasks) / time_peer(peer, scaled(tasks))) for label, peer, tasks in PEERS]
    best = max(rate for _, _, rate in rates)
    print(f"| on {CORES} cores | tasks | tasks a second | over the best peer | orchestrator's peak MB |")
    print("|---|--:|--:|--:|--:|")
    for label, tasks, rate in rates:
        print(f"| {label} | {tasks:,} | {rate:,.0f} | | |", flush=True)
    small, large = scaled(10_000), scaled(100_000)
    for store in ["embedded"] if args.no_etcd else ["embedded", "etcd"]:
        for cells in (small, large):
            seconds, peak = time_sweep(args.binary, cells, on_etcd=store == "etcd")
            rate = cells / seconds
            print(f"| evgraft, {store} | {cells:,} | {rate:,.0f} | {rate / best:.1f}x | {peak:.0f} |", flush=True)

    restart, status = time_restart(args.binary, large)
    print(f"\n| with {large:,} cells waiting, embedded store | seconds |\n|---|--:|")
    print(f"| restart, to the first answer | {restart:.2f} |\n| `sweep status` | {status:.3f} |")


if __name__ == "__main__":
    main()
