"""A file that holds many images. A format is a `scan`, and a `read` for what the scan found."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, ClassVar

from latentry.images.decode import Picture
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import Scan, path_id
from latentry.store.fs.location import Location
from latentry.store.layout import Store
from latentry.support.digests import digest_values


class Container(ExitStack, ABC):
    ids_are_paths: ClassVar[bool] = False  # so that their folders can say split and class

    def __init__(self, store: Store, file: Location, spec: ImagesSpec) -> None:
        super().__init__()
        self.store, self.file, self.spec = store, file, spec
        self.copy: Location | None = None

    @abstractmethod
    def scan(self) -> Scan:
        """In the order that is fast to read, with ids that are relative to the file."""

    @abstractmethod
    def read(self, member: str, position: int, size: int) -> Picture: ...

    def context(self) -> object:
        """Whatever outside the file bears on the scan."""
        return None

    def unpacked(self, decompress: Callable[[IO[bytes]], IO[bytes]]) -> Location:
        """A plain copy in the cache: a compressed stream can only be read from its start."""
        stat = self.file.stat()
        state = digest_values(path_id(self.file.url), (stat and stat.stamp) or self.file.digest())
        self.copy = copy = self.store.cache / "unpacked" / state
        if not copy.is_file():
            with copy.scratch() as path, self.file.open() as packed:
                with path.open("wb") as plain:
                    shutil.copyfileobj(decompress(packed), plain, 1 << 22)
                copy.adopt(path)
        return copy
