#!/usr/bin/env bash
# Lends a Slurm allocation to a fleet, with one worker on each node. The arguments go to `evgraft worker`:
#
#     sbatch --nodes 4 deploy/workers.sbatch --server https://farm.example.org:7070 --config keys/worker/settings.toml
#
#SBATCH --job-name=evgraft-workers
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=1024M
#SBATCH --time=08:00:00
# Five minutes before the time is up, the workers finish their tasks and take no more.
#SBATCH --signal=TERM@300
set -euo pipefail

# Slurm may allot cores and memory without enforcing them, so the worker is told what it has.
memory=${SLURM_MEM_PER_NODE:-$((SLURM_MEM_PER_CPU * SLURM_CPUS_PER_TASK))}
# One node's failure must not end the other nodes' workers. A home folder is a slow place for the cache.
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --no-kill --kill-on-bad-exit=0 --wait=0 \
    evgraft worker --slots "$SLURM_CPUS_PER_TASK" --set memory_mib="$memory" --set drain_seconds=280 \
    --cache "${EVGRAFT_CACHE:-${TMPDIR:-/tmp}/evgraft-$UID}" "$@"
