"""Runs a sweep through evgraft's gRPC API, from raw corpus files to results.csv and report.html.

docs/api.md says how to generate the `evgraft.v1` modules. The token, if one is needed, is read from EVGRAFT_TOKEN.
"""

import argparse
import itertools
import json
import os
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import grpc
from evgraft.v1 import artifact_pb2, result_pb2, sweep_pb2
from evgraft.v1.artifact_pb2_grpc import ArtifactServiceStub
from evgraft.v1.result_pb2_grpc import ResultServiceStub
from evgraft.v1.sweep_pb2_grpc import SweepServiceStub

T = TypeVar("T")

CHUNK_BYTES = 1 << 20
PATIENCE_SECONDS = 60
# Pings turn a frozen orchestrator into UNAVAILABLE. On a slow link, one waits behind a megabyte of an upload.
OPTIONS = [
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 30_000),
    ("grpc.http2.ping_timeout_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


def open_channel(address: str, ca_file: Path | None) -> grpc.Channel:
    if ca_file is None:
        return grpc.insecure_channel(address, OPTIONS)
    credentials = grpc.ssl_channel_credentials(ca_file.read_bytes())
    if token := os.environ.get("EVGRAFT_TOKEN"):
        credentials = grpc.composite_channel_credentials(credentials, grpc.access_token_call_credentials(token.strip()))
    return grpc.secure_channel(address, credentials, OPTIONS)


class Fleet:
    """One fleet's orchestrators, of which one leads."""

    def __init__(self, addresses: list[str], ca_file: Path | None) -> None:
        self._channels = itertools.cycle([open_channel(address, ca_file) for address in addresses])
        self._channel = next(self._channels)

    def call(self, attempt: Callable[[grpc.Channel], T]) -> T:
        """Tries the orchestrators in turn for as long as they answer UNAVAILABLE, as a standby does."""
        failures = 0
        while True:
            try:
                return attempt(self._channel)
            except grpc.RpcError as error:
                failures += 1
                if error.code() != grpc.StatusCode.UNAVAILABLE or failures > PATIENCE_SECONDS:
                    raise
            time.sleep(1)
            self._channel = next(self._channels)

    def import_corpus(self, path: Path) -> str:
        def chunks() -> Iterator[artifact_pb2.UploadArtifactRequest]:
            with path.open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    yield artifact_pb2.UploadArtifactRequest(chunk=chunk)

        upload = self.call(lambda channel: ArtifactServiceStub(channel).UploadArtifact(chunks()))
        request = artifact_pb2.ImportCorpusRequest(file_id=upload.id, file_name=path.name)
        return self.call(lambda channel: ArtifactServiceStub(channel).ImportCorpus(request)).corpus_id

    def submit(self, sweep: dict[str, object]) -> int:
        # With a key, a request that is sent again makes no second sweep.
        request = sweep_pb2.SubmitSweepRequest(sweep_json=json.dumps(sweep), idempotency_key=str(uuid.uuid4()))
        return self.call(lambda channel: SweepServiceStub(channel).SubmitSweep(request)).status.sweep_id

    def watch(self, sweep: int) -> sweep_pb2.SweepStatus:
        request = sweep_pb2.WatchSweepRequest(sweep_id=sweep)

        def follow(channel: grpc.Channel) -> sweep_pb2.SweepStatus:
            status = sweep_pb2.SweepStatus()
            for update in SweepServiceStub(channel).WatchSweep(request):
                # After a broken connection, the watch goes on from here.
                request.cursor, status = update.cursor, update.status
                print(f"{status.done}/{status.cells} cells", file=sys.stderr)
            return status

        return self.call(follow)

    def cells(self, sweep: int) -> Iterator[sweep_pb2.Cell]:
        request = sweep_pb2.ListCellsRequest(sweep_id=sweep)
        while True:
            page = self.call(lambda channel: SweepServiceStub(channel).ListCells(request))
            yield from page.cells
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def predictions(self, sweep: int, cell: int) -> Iterator[result_pb2.Prediction]:
        request = result_pb2.ListPredictionsRequest(sweep_id=sweep, cell=cell)
        while True:
            page = self.call(lambda channel: ResultServiceStub(channel).ListPredictions(request))
            yield from page.predictions
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def export(self, sweep: int, file: "result_pb2.ExportFile.ValueType", path: Path) -> None:
        request = result_pb2.ExportSweepRequest(sweep_id=sweep, file=file)
        text = self.call(lambda channel: "".join(part.text for part in ResultServiceStub(channel).ExportSweep(request)))
        path.write_bytes(text.encode())


def run(arguments: argparse.Namespace) -> bool:
    fleet = Fleet(arguments.server, arguments.ca_file)
    sweep = fleet.submit(
        {
            "experiment": json.loads(arguments.experiment.read_bytes()),
            "train": fleet.import_corpus(arguments.train),
            "scored": fleet.import_corpus(arguments.test),
            "vectors": {"artifact": arguments.vectors} if arguments.vectors else {"random": {"dim": 50}},
        }
    )
    status = fleet.watch(sweep)
    for cell in fleet.cells(sweep):
        row: dict[str, object] = {"sweep": sweep, "method": cell.method, "target": cell.target, "seeds": cell.seeds}
        if cell.state == sweep_pb2.CELL_STATE_DONE:
            verdicts = Counter(result_pb2.Verdict.Name(found.verdict) for found in fleet.predictions(sweep, cell.index))
            row |= {"f1": cell.scores.f1, **verdicts}
        else:
            row["error"] = cell.error
        print(json.dumps(row))
    arguments.out.mkdir(parents=True, exist_ok=True)
    fleet.export(sweep, result_pb2.EXPORT_FILE_RESULTS_CSV, arguments.out / "results.csv")
    fleet.export(sweep, result_pb2.EXPORT_FILE_REPORT_HTML, arguments.out / "report.html")
    return status.state == sweep_pb2.SWEEP_STATE_SUCCEEDED


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=existing_file, help="a JSON file such as experiment.json")
    parser.add_argument("train", type=existing_file, help="TextEE JSON lines")
    parser.add_argument("test", type=existing_file, help="TextEE JSON lines")
    parser.add_argument("--server", action="append", required=True, metavar="HOST:PORT", help="may be repeated")
    parser.add_argument("--ca-file", type=existing_file, help="turns on TLS, and trusts this authority")
    parser.add_argument("--vectors", metavar="ID", help="from `evgraft upload vectors` (default: random ones)")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    try:
        sys.exit(0 if run(parser.parse_args()) else 1)
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
