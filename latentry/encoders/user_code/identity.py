"""Run the user's encoder on the probe batch, and compute a fingerprint of its code and weights."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from latentry.encoders import probe
from latentry.encoders.batching import Encoder, LoadedModel, Outputs
from latentry.encoders.user_code.differences import named_values
from latentry.encoders.user_code.ownership import is_installed
from latentry.encoders.user_code.snapshot import Snapshot, stable_part
from latentry.errors import LatentryError
from latentry.schemas.recipe import Recipe
from latentry.store.fs import Disk
from latentry.support.digests import digest_values

EXACT = 1e-4  # tighter than in validation, because the probe batch never changes

_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/")

_watch = threading.local()  # `reads` is set while this thread's reads are being recorded


class Inspection(NamedTuple):
    """What an encoder computes with, and what it returned for the probe batch."""

    state: str  # a digest of its code, of all that it holds in memory, and of `reads`
    values: dict[str, str]  # digests of the named parts of that state
    libraries: tuple[str, ...]
    hidden: tuple[str, ...]  # what it holds that could not be inspected
    reads: frozenset[str]  # the files that it opens on every call
    traced: tuple[Any, ...]  # the wrappers in it, such as `jax.jit`, that may hold old values
    outputs: Outputs

    @property
    def tolerance(self) -> float:
        """The relative error that rounding to the outputs' types can explain."""
        dtypes = [array.dtype.name for array in self.outputs.values()]
        return max((probe.TOLERANCES[name] for name in dtypes if "float16" in name), default=EXACT)


def inspect_encoder(name: str, recipe: Recipe, *objects: Any, model: LoadedModel) -> Inspection:
    """Run the probe twice, and take a snapshot of `objects` after each run.

    The first run loads any lazy weights, and the second shows which state changes on its own.
    """
    outputs = probe.first_outputs(model, recipe)
    first = Snapshot(*objects)
    with _recorded_reads() as reads:
        again = probe.run_probe(Encoder(model, recipe))
    second = Snapshot(*objects)
    files = frozenset(filter(_is_data_file, map(os.path.realpath, reads)))
    contents = sorted(Disk(path).digest() for path in files)
    stable = stable_part(first.root, second.root)
    found = Inspection(
        state=digest_values(stable.digest, contents),
        values=named_values(stable),
        libraries=tuple(sorted(first.libraries - {"latentry"})),
        hidden=tuple(sorted(first.hidden)),
        reads=files,
        traced=tuple(first.wrappers),
        outputs=outputs,
    )
    if not probe.matches(again, probe.probe_bytes(outputs), found.tolerance):
        raise LatentryError(
            f"The encoder {name} gives different outputs each time for the same images. "
            "Its weights cannot be recognised like that, whatever the tolerance. Put it in "
            "inference mode, and return a VAE's mean instead of a sample."
        )
    return found


@contextmanager
def _recorded_reads() -> Iterator[list[str]]:
    """Record the paths that Python code in this thread opens for reading."""
    _install_audit_hook()
    _watch.reads = []
    try:
        yield _watch.reads
    finally:
        del _watch.reads


@cache
def _install_audit_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and hasattr(_watch, "reads"):
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & os.O_WRONLY:
                _watch.reads.append(os.fsdecode(path))

    sys.addaudithook(hook)


def _is_data_file(path: str) -> bool:
    is_code = path.endswith((".py", ".pyc")) or is_installed(path)
    return os.path.isfile(path) and not is_code and not path.startswith(_SYSTEM_FOLDERS)
