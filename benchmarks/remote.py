"""A shuffled epoch from a distant S3 server: the one at LATENTRY_TEST_S3, with latency added."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from statistics import median
from threading import Thread
from uuid import uuid4

import s3fs

import latentry
from benchmarks import inputs

LATENCY_SECONDS = 0.030
ROWS = 16_000
BASELINE = "e616181"  # reads a block at a time, with a request for each row

_EPOCH = """
import sys, time, latentry
train = latentry.load("rows", store=sys.argv[1])["train"]
started, total = time.perf_counter(), 0
for number, batch in enumerate(train.batches(256, shuffle=True, seed=0)):
    total += number * int(batch["latent"][:, -1, -1].view("u2").sum())
print(len(train) / (time.perf_counter() - started), total)
"""


def proxy(port: int, on_request: Callable[[bytes], Awaitable[None]]) -> int:
    """Forward a new port on 127.0.0.1 to `port`. Each piece of a request waits for `on_request`."""

    async def forward(
        source: asyncio.StreamReader, to: asyncio.StreamWriter, is_request: bool
    ) -> None:
        with suppress(ConnectionError):
            while data := await source.read(1 << 20):
                if is_request:
                    await on_request(data)
                to.write(data)
                await to.drain()
        to.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        await asyncio.gather(forward(reader, requests, True), forward(answers, writer, False))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0))
    Thread(target=loop.run_forever, daemon=True).start()
    return server.sockets[0].getsockname()[1]


def _install_baseline(folder: Path) -> Path:
    root, target = Path(__file__).parent.parent, folder / "baseline"
    subprocess.run(
        ["git", "archive", "-o", folder / "baseline.tar", BASELINE], cwd=root, check=True
    )
    subprocess.run(["tar", "-xf", "baseline.tar", "--one-top-level"], cwd=folder, check=True)
    return target


def new_bucket() -> tuple[int, str] | None:
    """Return the server's port and the URL of an empty bucket, if there is a server."""
    if not (port := os.environ.get("LATENTRY_TEST_S3")):
        print("  not run, because LATENTRY_TEST_S3 is not set")
        return None
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
    os.environ.setdefault("AWS_ACCESS_KEY_ID", "test")
    os.environ.setdefault("AWS_SECRET_ACCESS_KEY", "test")
    s3fs.S3FileSystem().mkdir(store := f"s3://benchmark-{uuid4().hex[:8]}")
    return int(port), store


def shuffled_epoch(folder: Path, _: Path, repeats: int) -> None:
    if not (server := new_bucket()):
        return
    port, store = server
    inputs.large_rows(folder, folder, ROWS)
    latentry.save({"latent": inputs.load_rows(folder)}, name="rows", store=store, quiet=True)

    distant = f"http://127.0.0.1:{proxy(port, lambda _: asyncio.sleep(LATENCY_SECONDS))}"
    shared = os.environ | {"AWS_ENDPOINT_URL": distant, "XDG_CACHE_HOME": str(folder / "cache")}
    sides = {
        BASELINE: {"PYTHONPATH": str(_install_baseline(folder))},
        "no cache": {"LATENTRY_CACHE_GB": "0"},
        "first epoch": {},
        "later epochs": {},
    }
    rates: dict[str, list[float]] = {side: [] for side in sides}
    totals = set()
    for _ in range(repeats):
        shutil.rmtree(folder / "cache", ignore_errors=True)
        for side, variables in sides.items():
            command, environment = [sys.executable, "-c", _EPOCH, store], shared | variables
            rate, total = subprocess.check_output(command, cwd=folder, env=environment).split()
            rates[side].append(float(rate))
            totals.add(total)
    s3fs.S3FileSystem().rm(store, recursive=True)
    if len(totals) > 1:
        raise SystemExit("The sides do not give the same batches, so the comparison is invalid.")
    for side, runs in rates.items():
        print(
            f"  {side:14}{median(runs):9,.0f} rows/s{median(runs) / median(rates[BASELINE]):7.1f}x"
        )
