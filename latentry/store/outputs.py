"""Store each asset's latest manifest, so that any stage can later run on its own."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from latentry.errors import DamagedError, SpecError
from latentry.schemas.base import Stored
from latentry.store.documents import parse_stored
from latentry.store.fs import Location
from latentry.store.layout import Store

S = TypeVar("S", bound=Stored)


def save_output(store: Store, key: Sequence[str], manifest: Stored, run: str) -> None:
    """Save a manifest both for this run and as the asset's latest output."""
    save_in_run(store, key, manifest, run)
    save_latest(store, key, manifest)


def save_latest(store: Store, key: Sequence[str], manifest: Stored) -> None:
    _file(store.outputs, key).write(manifest.model_dump_json().encode())


def save_in_run(store: Store, key: Sequence[str], manifest: Stored, run: str) -> None:
    _file(_run_folder(store, run), key).write(manifest.model_dump_json().encode())


def find_output(store: Store, key: Sequence[str], model: type[S]) -> S | None:
    return find_manifest(_file(store.outputs, key), model)


def find_in_run(store: Store, key: Sequence[str], model: type[S], run: str) -> S | None:
    return find_manifest(_file(_run_folder(store, run), key), model)


def latest_output(store: Store, key: Sequence[str], model: type[S], run: str) -> S | None:
    """Return an asset's manifest from this run, or else its latest one.

    Preferring the run's own stops concurrent runs of one set from mixing their stages.
    """
    return find_in_run(store, key, model, run) or find_output(store, key, model)


def load_output(store: Store, key: Sequence[str], model: type[S], run: str) -> S:
    if not (manifest := latest_output(store, key, model, run)):
        raise SpecError(f"{'/'.join(key)} is not in the store {store.root}: materialise it first.")
    return manifest


def forget_run(store: Store, run: str) -> None:
    _run_folder(store, run).remove()


def find_manifest(file: Location, model: type[S]) -> S | None:
    with suppress(FileNotFoundError, DamagedError):  # a run makes it again
        return parse_stored(model, file.read(), file)
    return None


def _run_folder(store: Store, run: str) -> Location:
    return store.work / f"run-{run}"


def _file(folder: Location, key: Sequence[str]) -> Location:
    return folder / f"{'/'.join(key)}.json"
