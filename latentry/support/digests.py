"""Content digests: 128 bits of BLAKE3, as hex."""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import IO, Any

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray
from pydantic_core import to_jsonable_python


class Hasher:
    """An incremental version of `digest_bytes`."""

    def __init__(self) -> None:
        self._state = blake3()

    def update(self, data: Any) -> None:
        self._state.update(data)

    def digest(self) -> str:
        return self._state.hexdigest(16)


def digest_bytes(data: Any) -> str:
    return blake3(data).hexdigest(16)


def digest_stream(stream: IO[bytes]) -> str:
    hasher = Hasher()
    while chunk := stream.read(1 << 22):
        hasher.update(chunk)
    return hasher.digest()


def digest_values(*values: object) -> str:
    """Return the digest of settings: pydantic models or JSON-compatible values.

    A model's default values are omitted, so adding an option does not change existing digests.
    """
    plain = [
        value.model_dump(mode="json", exclude_defaults=True)
        if hasattr(value, "model_dump")
        else to_jsonable_python(value)
        for value in values
    ]
    return digest_bytes(json.dumps(plain, sort_keys=True).encode())


def digest_arrays(arrays: Iterable[NDArray[Any]]) -> str:
    hasher = Hasher()
    for array in arrays:
        hasher.update(_array_header(array.dtype, array.shape))
        hasher.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return hasher.digest()


def digest_rows(array: NDArray[Any]) -> list[str]:
    """Return `digest_arrays([row])` for each row, several times as fast for small rows."""
    header = _array_header(array.dtype, array.shape[1:])
    return [digest_bytes(header + row.tobytes()) for row in array]


@lru_cache(maxsize=256)
def _array_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    return f"{dtype.str}{shape}".encode()


def id_hashes(ids: Iterable[str], purpose: str = "") -> NDArray[np.uint64]:
    """Return a stable, uniform 64-bit hash of each id, independent for each `purpose`."""
    joined = b"".join([blake3((purpose + id_).encode()).digest(8) for id_ in ids])
    return np.frombuffer(joined, "<u8")


def column_hashes(ids: Any, purpose: str = "") -> NDArray[np.uint64]:
    """Like `id_hashes`, for an Arrow column, of which it converts one block at a time."""
    blocks = (ids.slice(start, 65536).to_pylist() for start in range(0, len(ids) + 1, 65536))
    return np.concatenate([id_hashes(block, purpose) for block in blocks])
