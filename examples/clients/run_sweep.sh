#!/usr/bin/env bash
# Runs a sweep with grpcurl and jq alone. grpcurl learns the API from the server, by reflection.
#
#     run_sweep.sh HOST:PORT EXPERIMENT.json TRAIN.jsonl TEST.jsonl OUT
#
# For a server with TLS and tokens, set CA_FILE and EVGRAFT_TOKEN.
set -euo pipefail
shopt -s inherit_errexit
server=$1 experiment=$2 train=$3 test=$4 out=$5

flags=(-plaintext)
if [ -n "${CA_FILE:-}" ]; then
  # grpcurl expands the variable itself, which keeps the token out of the list of processes.
  # shellcheck disable=SC2016
  flags=(-cacert "$CA_FILE" -expand-headers -H 'authorization: Bearer ${EVGRAFT_TOKEN}')
fi

# Requests come from standard input.
call() { grpcurl "${flags[@]}" -emit-defaults -d @ "$server" "evgraft.v1.$1"; }

import_corpus() {
  # One request for each line of base64.
  file=$(base64 -w 1000000 "$1" | jq -R '{chunk: .}' | call ArtifactService/UploadArtifact | jq -r .id)
  jq -n --arg file "$file" --arg name "$(basename "$1")" '{file_id: $file, file_name: $name}' |
    call ArtifactService/ImportCorpus | jq -r .corpusId
}

train=$(import_corpus "$train")
test=$(import_corpus "$test")
id=$(jq --arg train "$train" --arg test "$test" --arg key "$(date +%s%N)-$$" '{
    sweep_json: {experiment: ., train: $train, scored: $test, vectors: {random: {dim: 50}}} | tojson,
    idempotency_key: $key
  }' "$experiment" | call SweepService/SubmitSweep | jq -r .status.sweepId)

echo "{\"sweep_id\": $id}" | call SweepService/WatchSweep | jq -r '.status | "\(.done)/\(.cells) cells"' >&2
echo "{\"sweep_id\": $id}" | call SweepService/ListCells | jq -c '.cells[] | {method, target, seeds, f1: .scores.f1}'
echo "{\"sweep_id\": $id, \"cell\": 0, \"page_size\": 3}" | call ResultService/ListPredictions | jq -c '.predictions[]'
echo "{\"sweep_id\": $id, \"cell\": 1}" | call ResultService/ListLosses | jq -c '.losses[]'

mkdir -p "$out"
echo "{\"sweep_id\": $id, \"file\": \"EXPORT_FILE_RESULTS_CSV\"}" | call ResultService/ExportSweep | jq -j .text >"$out/results.csv"
echo "{\"sweep_id\": $id, \"file\": \"EXPORT_FILE_REPORT_HTML\"}" | call ResultService/ExportSweep | jq -j .text >"$out/report.html"
