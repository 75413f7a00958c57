# shellcheck shell=bash
# Opens each check. .ci/deploy runs them in new namespaces, with a scratch folder as the argument.
root=$PWD
cd "$1" || exit
ip link set lo up
# Slurm resolves no name on a host whose only address is 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
hostname localhost
export EVGRAFT_CACHE=$PWD/cache
cp "$root"/examples/quickstart/{sweep.toml,*.jsonl} .
sed -i 's/^methods = .*/methods = ["lookup"]/' sweep.toml

eventually() {
    for _ in $(seq 200); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.5
    done
    "$@"
}
