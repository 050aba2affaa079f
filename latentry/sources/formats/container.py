"""The base class of the readers for files that hold many images."""

import shutil
from abc import ABC, abstractmethod
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO, ClassVar

from latentry.errors import SpecError
from latentry.images.decode import Picture
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import Scan, file_options, path_id
from latentry.store.caches import Cache
from latentry.store.fs import Location
from latentry.store.layout import Store
from latentry.support.compression import decompressed
from latentry.tfrecord.foreign import file_compression


class NoImagesError(SpecError):
    """A file is intact, but holds no images. Beside files that do, it is ignored."""


class Container(ExitStack, ABC):
    """An open file of images. `scan` lists them, and `read` returns one that `scan` listed."""

    name: ClassVar[str]  # stored with each image, so it must never change
    suffixes: ClassVar[str]  # a regular expression that selects the files to try in a folder
    revision: ClassVar[int] = 5  # increment it when a fix changes what `scan` returns
    reads_compressed: ClassVar[bool] = False
    ids_are_paths: ClassVar[bool] = False
    options: ClassVar[tuple[str, ...]] = ()  # those that apply to this format but not to files
    label_column: ClassVar[str | None] = None  # the default; otherwise the usual names are tried

    def __init__(self, store: Store, file: Location, spec: ImagesSpec, hashes: bool = True) -> None:
        """Without `hashes`, `scan` reads as little as it can, and leaves the digests out."""
        super().__init__()
        self.hashes, self.pixel_options = hashes, file_options(spec)
        self.store, self.file, self.spec = store, file, spec
        self.copy: Location | None = None

    @staticmethod
    @abstractmethod
    def matches(name: str, head: bytes) -> bool:
        """Return whether a file with this name and these first bytes is in this format."""

    @abstractmethod
    def scan(self) -> Scan:
        """List the images in the order that is fastest to read, with ids relative to the file."""

    @abstractmethod
    def read(self, member: str, position: int, size: int) -> Picture: ...

    def context(self) -> object:
        """Return whatever outside the file affects the scan, for the scan cache's key."""
        return None

    def unpack(self, source: IO[bytes], target: IO[bytes]) -> None:
        """Write what `stream` reads in place of a compressed file."""
        shutil.copyfileobj(source, target, 1 << 22)

    @cached_property
    def stream(self) -> IO[bytes]:
        """The file as a seekable stream. A compressed file is first unpacked into the cache."""
        if not (compression := file_compression(self.file)):
            return self.enter_context(self.file.open())

        def write(path: Path) -> None:
            with self.file.open() as packed, path.open("wb") as plain:
                self.unpack(decompressed(packed, compression), plain)

        stat = self.file.stat()
        stamp = (stat and stat.stamp) or self.file.digest()
        key = path_id(self.file.url), stamp, self.revision, self.context()
        self.copy = Cache.UNPACKED.file(self.store, *key).get_or_create_large(write)
        return self.enter_context(self.copy.open())
