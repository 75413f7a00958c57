#!/usr/bin/env bash
# Runs a sweep on a worker that the batch script starts on a one-node Slurm, and then has Slurm drain it.
set -euo pipefail
# shellcheck source=tests/deploy/common.sh
source tests/deploy/common.sh

mungekey --create --keyfile munge.key
munged --foreground --force --key-file munge.key --socket "$PWD/munge.sock" --pid-file munge.pid \
    --seed-file munge.seed >munge.log 2>&1 &
export SLURM_CONF=$PWD/slurm.conf
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$PWD/munge.sock
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=16 RealMemory=16384
PartitionName=all Nodes=localhost Default=YES
END
eventually test -S munge.sock
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D >slurmd.log 2>&1 &

export EVGRAFT_SERVER=http://127.0.0.1:7070
evgraft serve --state farm >serve.log 2>&1 &
eventually evgraft workers
eventually sinfo
job=$(sbatch --parsable --output job.log "$root/deploy/workers.sbatch" --server "$EVGRAFT_SERVER")
evgraft sweep run sweep.toml --out out
evgraft workers | grep ' 0/16 '

scancel --signal TERM "$job"
completed() { scontrol show job "$job" | grep JobState=COMPLETED; }
eventually completed
