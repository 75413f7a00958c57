# shellcheck shell=bash
# Opens each check. .ci/deploy runs them in new namespaces, with a scratch folder as the argument.
root=$PWD
cd "$1" || exit
ip link set lo up
hostname localhost
export EVGRAFT_CACHE=$PWD/cache
sed -e 's/^methods = .*/methods = ["lookup"]/' -e "s|\"\(train\|test\).jsonl\"|\"$root/examples/quickstart/\1.jsonl\"|" \
    "$root/examples/quickstart/sweep.toml" >sweep.toml

eventually() {
    for _ in $(seq 200); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.5
    done
    "$@"
}
