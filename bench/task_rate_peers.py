#!/usr/bin/env python3
"""Runs empty tasks on one peer, and prints the seconds from submission to the last result. Start-up is not counted.

task_rate.py runs this with only loopback up, since Ray and HyperQueue look for addresses beyond the host.

usage: task_rate_peers.py PEER TASKS CORES FOLDER
"""

import importlib
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path


def ray_tune(tasks: int, cores: int, folder: Path) -> float:
    ray, tune = importlib.import_module("ray"), importlib.import_module("ray.tune")
    ray.init(num_cpus=cores, include_dashboard=False, log_to_driver=False)
    tuner = tune.Tuner(
        lambda config: {"ended": time.time()},
        param_space={"x": tune.grid_search(list(range(tasks)))},
        tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=cores),
        run_config=tune.RunConfig(storage_path=str(folder), verbose=0),
    )
    results = tuner.fit()
    assert len(results) == tasks and not results.errors
    ray.shutdown()
    # From the first result on, since its actors take seconds to start.
    ends = sorted(result.metrics["ended"] for result in results)
    return float(ends[-1] - ends[0]) * tasks / (tasks - 1)


def optuna_study(journal: bool, tasks: int, _cores: int, folder: Path) -> float:
    """In one process, where it is fastest on empty trials."""
    optuna = importlib.import_module("optuna")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = f"sqlite:///{folder}/study.db"
    if journal:
        storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(folder / "journal")))
    study = optuna.create_study(storage=storage, sampler=optuna.samplers.RandomSampler(0))
    started = time.perf_counter()
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=tasks)
    return time.perf_counter() - started


def hyperqueue(tasks: int, cores: int, folder: Path) -> float:
    """It has no journal, so its results are not durable. Each task runs `true`."""
    module = importlib.import_module("hyperqueue.cluster")
    with module.LocalCluster(str(folder), module.WorkerConfig(cores=cores)) as cluster:
        client = cluster.client()

        def run(count: int) -> float:
            job = importlib.import_module("hyperqueue").Job(default_workdir=folder)
            others = [job.program(["true"], stdout=None, stderr=None) for _ in range(count - 1)]
            # The last task marks the end, since the client looks only now and then.
            job.program(["touch", str(folder / "ended")], stdout=None, stderr=None, deps=others)
            started = time.time()
            client.wait_for_jobs([client.submit(job)])
            return (folder / "ended").stat().st_mtime - started

        # The first job waits for the worker to connect.
        run(1)
        return run(tasks)


PEERS: dict[str, Callable[[int, int, Path], float]] = {
    "ray": ray_tune,
    "optuna-sqlite": partial(optuna_study, False),
    "optuna-journal": partial(optuna_study, True),
    "hyperqueue": hyperqueue,
}

if __name__ == "__main__":
    peer, tasks, cores, folder = sys.argv[1:]
    print(PEERS[peer](int(tasks), int(cores), Path(folder)))
