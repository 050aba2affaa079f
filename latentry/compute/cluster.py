"""Run tasks on Dask. Rows and results pass through the store, not through the scheduler."""

import asyncio
import logging
import math
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from latentry.compute.local import C, Compute, R, Task
from latentry.compute.worker import claim_gpu, package_version, run_call, run_task
from latentry.errors import LatentryError, SpecError
from latentry.schemas.project import ComputeSpec
from latentry.store.documents import parse_table, table_bytes
from latentry.store.fs import Location
from latentry.store.layout import Store
from latentry.support.gpus import has_gpu, visible_gpus
from latentry.support.imports import import_extra
from latentry.support.messages import first_line, some
from latentry.support.process_state import setting_variable
from latentry.support.progress import Advance, log, only_logging
from latentry.support.threads import THREADS_VARIABLE, cores

_TASKS_PER_WORKER = 16  # so that workers finish at about the same time
_MIN_ROWS_PER_TASK = 8
_MAX_PAYLOAD_BYTES = 4 << 20
_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.02


class _Submitted(NamedTuple):
    future: Any
    rows: pa.Table
    result: Location


class Cluster(Compute):
    """A Dask cluster, which is connected to or started only when a task needs it."""

    has_workers = True

    def __init__(self, store: Store, spec: ComputeSpec) -> None:
        self._store, self._spec = store, spec
        self._dask = import_extra("distributed", "dask", "Running on workers")
        self._cleanup = ExitStack()
        self.may_have_gpus = bool(spec.scheduler) or has_gpu()

    def call(self, function: Callable[..., R], context: object, *arguments: Any) -> R:
        result: R = self._wait(self._start(_payload(function, context), *arguments))
        return result

    def rows_per_task(self, rows: int, most: int, batch: int = 1) -> int:
        workers = self.count_workers() if rows else 1
        size = min(most, max(math.ceil(rows / (workers * _TASKS_PER_WORKER)), _MIN_ROWS_PER_TASK))
        # A job of less than one batch needs no speed, and small tasks lose less in a crash.
        return math.ceil(size / batch) * batch if rows >= batch else size

    def map(
        self, task: Task[C], context: C, parts: Iterable[pa.Table], advance: Advance
    ) -> Iterator[pa.Table]:
        payload, work = _payload(run_task, (task, context)), self._store.new_work()
        numbered = enumerate(parts)
        pending: list[_Submitted] = []
        workers, counted_at = self._spec.workers or 1, time.monotonic()
        try:
            while True:
                for number, rows in islice(numbered, max(2 * workers + 2 - len(pending), 0)):
                    pending.append(self._submit(payload, rows, work / str(number)))
                if not pending:
                    return
                time.sleep(_POLL_SECONDS)
                for done in [job for job in pending if job.future.done()]:
                    pending = [job for job in pending if job is not done]
                    yield self._result(done)
                    advance(len(done.rows))
                if time.monotonic() - counted_at > 1:
                    before, workers = workers, self._connected_workers()
                    counted_at = time.monotonic()
                    if before and not workers:
                        log.info("Waiting for a Dask worker. Start one with: dask worker ADDRESS")
        finally:
            for job in pending:
                job.future.release()
            work.remove()

    def count_workers(self) -> int:
        return self._spec.workers or max(self._connected_workers(), 2)  # more may still join

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def _client(self) -> Any:
        for name in ("distributed", "distributed.client"):  # their errors reach us as exceptions
            self._cleanup.enter_context(only_logging(name, logging.CRITICAL))
        address = self._spec.scheduler or self._cleanup.enter_context(self._local_cluster())
        try:
            client = self._dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise LatentryError(
                f"Cannot connect to a Dask scheduler at {address} ({first_line(error)}). "
                "Start one with: dask scheduler"
            ) from None
        self._cleanup.callback(client.close)
        return client

    def _local_cluster(self) -> Any:
        workers = self._spec.workers or 1
        threads = str(max(cores() // workers, 1))
        # A nanny would set these variables in this process, which then has one thread for PyTorch.
        config = import_extra("dask", "dask", "Running on workers").config
        self._cleanup.enter_context(config.set({"distributed.nanny.pre-spawn-environ": {}}))
        return self._dask.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=None,
            worker_class=self._nanny_class(),
            env=dict.fromkeys((THREADS_VARIABLE, "TF_NUM_INTRAOP_THREADS"), threads),
            silence_logs=logging.CRITICAL,
            # Without all three, Dask binds every interface and looks up an external address.
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )

    def _nanny_class(self) -> Any:
        """Return a nanny that gives its worker one GPU, before it imports the user's script."""
        if len(gpus := visible_gpus()) <= 1:
            return self._dask.Nanny
        one_at_a_time, cleanup = asyncio.Lock(), self._cleanup

        class Nanny(self._dask.Nanny):  # type: ignore[name-defined,misc]
            @cached_property
            def gpu(self) -> str:
                gpu, lock = claim_gpu(gpus)
                cleanup.callback(lock.release)
                return gpu

            async def instantiate(self) -> Any:
                async with one_at_a_time:
                    with setting_variable("CUDA_VISIBLE_DEVICES", self.gpu):
                        return await super().instantiate()

        return Nanny

    def _connected_workers(self) -> int:
        client = self._client
        try:
            if client.status == "running":
                return len(client.nthreads())
        except (OSError, CancelledError):
            pass
        raise self._scheduler_gone()

    def _submit(self, payload: bytes, rows: pa.Table, folder: Location) -> _Submitted:
        rows_file, result = folder / "rows.parquet", folder / "result.parquet"
        rows_file.write(table_bytes("cache", rows))
        return _Submitted(self._start(payload, rows_file.url, result.url), rows, result)

    def _start(self, payload: bytes, *arguments: Any) -> Any:
        if self._client.status != "running":
            raise self._scheduler_gone()
        sent = package_version(), payload, pickle.dumps(arguments)
        return self._client.submit(run_call, *sent, pure=False)

    def _result(self, done: _Submitted) -> pa.Table:
        self._wait(done.future, done.rows)
        return parse_table("cache", done.result.read(), done.result).replace_schema_metadata()

    def _wait(self, future: Any, rows: pa.Table | None = None) -> Any:
        try:
            return future.result()
        except self._dask.KilledWorker:
            images = f" Its images: {some(rows['id'].to_pylist(), 100)}." if rows else ""
            raise LatentryError(
                f"One task killed every worker that ran it, perhaps for lack of memory.{images}"
            ) from None
        except (CancelledError, self._dask.comm.CommClosedError):
            raise self._scheduler_gone() from None
        finally:
            future.release()

    def _scheduler_gone(self) -> LatentryError:
        return LatentryError(
            f"The Dask scheduler {self._spec.scheduler or 'on this machine'} is gone. "
            "Restart it and run again. Finished work is kept."
        )


def open_compute(store: Store, spec: ComputeSpec) -> Compute:
    return Compute() if spec == ComputeSpec() else Cluster(store, spec)


def _payload(task: object, context: object) -> bytes:
    """Pickle a task and its context, or raise if they are too large or cannot be pickled."""
    import cloudpickle

    try:
        payload: bytes = cloudpickle.dumps((task, context))
    except (TypeError, AttributeError, RuntimeError):
        payload = b""
    if not 0 < len(payload) <= _MAX_PAYLOAD_BYTES:
        raise SpecError(
            "This encoder cannot be sent to workers as an object. Use a model file "
            "or py:MODULE:FUNCTION."
        )
    return payload
