"""Digest weights that Latentry does not run, as files or in memory. Nothing is unpickled."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from latentry.errors import SpecError
from latentry.ingest.natives import to_array
from latentry.store.fs import locate
from latentry.support.digests import digest_arrays, digest_bytes, digest_values
from latentry.tfrecord.values import is_numeric

# What DistributedDataParallel and torch.compile add to the names of a module's weights.
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")


def digest_weights(weights: Any) -> str:
    """Digest a path, bytes, a PyTorch or Keras model, or arrays in any nesting of containers."""
    if not (digests := _digests(weights)):
        raise SpecError("weights is empty. Pass a file, a folder, a model or its arrays.")
    return digest_values(digests)


def _digests(value: Any) -> list[Any]:
    if isinstance(value, str | os.PathLike):
        return _file_digests(value)
    if isinstance(value, bytes):
        return [digest_bytes(value)]
    if hasattr(value, "state_dict"):
        value = value.state_dict()
    elif hasattr(value, "get_weights"):
        value = value.get_weights()
    if isinstance(value, Mapping):
        names = {key: _WRAPPERS.sub("", str(key)) for key in value}
        return [(names[key], _digests(value[key])) for key in sorted(value, key=names.__getitem__)]
    if isinstance(value, list | tuple):
        return [_digests(item) for item in value]
    if value is None or isinstance(value, int | float):
        return [repr(value)]
    if isinstance(array := to_array(value), np.ndarray) and is_numeric(array.dtype):
        return [digest_arrays([array])]
    raise SpecError(
        f"Cannot digest a value of the type {type(value).__name__} in weights. Pass a file, a "
        "folder, a PyTorch or Keras model, or its arrays."
    )


def _file_digests(path: str | os.PathLike[str]) -> list[Any]:
    """Digest a file's bytes, or the names and bytes of a folder's non-hidden files."""
    location = locate(path)
    if location.is_file():
        return [location.digest()]
    if not (names := [name for name, _ in location.walk(hidden=False)]):
        raise SpecError(f"The weights {location} do not exist, or are an empty folder.")
    return [(name, (location / name).digest()) for name in names]
