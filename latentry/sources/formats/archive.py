"""What zip and tar archives share. Members are read in place, never extracted."""

import json
import posixpath
import struct
import tarfile
import zipfile
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from latentry.errors import SpecError
from latentry.images.sniff import HEAD_BYTES
from latentry.sources.entries import TABLE, Scan, entries, path_id
from latentry.sources.formats.container import Container
from latentry.sources.formats.image_files import (
    MAX_FILE_BYTES,
    is_hidden,
    is_image,
    is_metadata_table,
    passed_over,
    suffix,
)
from latentry.sources.metadata.columns import columns_of_rows
from latentry.sources.metadata.labels import take_label
from latentry.support.compression import DECOMPRESSION_ERRORS
from latentry.support.digests import Hasher, digest_values
from latentry.support.messages import first_line

DAMAGE = (zipfile.BadZipFile, tarfile.TarError, struct.error, *DECOMPRESSION_ERRORS)

_COMPANIONS = (".cls", ".txt", ".json")


class Member(NamedTuple):
    path: str
    member: str
    position: int
    size: int
    problem: str | None = None


class Archive(Container):
    ids_are_paths = True
    has_companions = False

    @abstractmethod
    def members(self) -> Iterator[Member]: ...

    @abstractmethod
    def open_member(self, member: str, position: int, size: int) -> Callable[[int], bytes]:
        """A function that reads on in the member."""

    def read(self, member: str, position: int, size: int) -> bytes:
        read = self.open_member(member, position, size)
        return b"".join(iter(lambda: read(1 << 24), b""))

    def scan(self) -> Scan:
        rows, others = [], []
        companions: dict[str, dict[str, bytes]] = {}
        for found in self.members():
            found = found._replace(path=path_id(found.path).removeprefix("./"))
            if is_hidden(found.path):
                continue
            if is_metadata_table(found.path):
                rows.append((*found, TABLE))
            elif self.has_companions and suffix(found.path) in _COMPANIONS and not found.problem:
                stem, extension = posixpath.splitext(found.path)
                companions.setdefault(stem, {})[extension.lower()] = self.read(*found[1:4])
            elif row := self._image_row(found):
                rows.append(row)
            else:
                others.append(found.path)
        names = ("id", "member", "position", "size", "problem", "image")
        columns: dict[str, Any] = {name: [row[n] for row in rows] for n, name in enumerate(names)}
        stems = [_stem_among(id_, companions) for id_ in columns["id"]]
        others += [
            stem + each for stem in companions.keys() - set(stems) for each in companions[stem]
        ]
        fields = [self._fields(stem, companions.get(stem, {})) for stem in stems]
        metadata, warnings = columns_of_rows(fields, self.file)
        chosen = self.spec.label_column or "cls"
        labels = take_label(metadata, columns, chosen, lambda _: ())
        return Scan(entries(columns, metadata), labels, warnings + passed_over(sorted(others)))

    def _image_row(self, found: Member) -> tuple[Any, ...] | None:
        head, hasher, problem = b"", Hasher(), found.problem
        try:
            read = self.open_member(*found[1:4]) if not problem else lambda _: b""
            data = head = read(HEAD_BYTES)
            while data and is_image(found.path, head):
                hasher.update(data)
                data = read(1 << 22)
        except (*DAMAGE, NotImplementedError) as error:
            problem = f"it cannot be unpacked: {first_line(error)}"
        if not is_image(found.path, head):
            return None
        return (
            *found[:4],
            problem,
            digest_values(found.path, problem) if problem else hasher.digest(),
        )

    def _fields(self, stem: str, files: dict[str, bytes]) -> dict[str, Any]:
        try:
            fields = json.loads(files.get(".json", "{}"))
            fields = fields if isinstance(fields, dict) else {"json": fields}
            if ".txt" in files:
                fields["txt"] = files[".txt"].decode()
            if ".cls" in files:
                name = files[".cls"].decode().strip()
                fields["cls"] = int(name) if name.removeprefix("-").isdecimal() else name
        except (ValueError, RecursionError) as error:
            raise SpecError(
                f"{self.file}: a companion of {stem} is damaged: {first_line(error)}"
            ) from None
        return dict(fields)


def _stem_among(path: str, stems: dict[str, Any]) -> str:
    """WebDataset's key ends at the name's first dot, but `a.b.jpg` may go with `a.b.txt`."""
    if (stem := posixpath.splitext(path)[0]) in stems:
        return stem
    folder, name = posixpath.split(path)
    return posixpath.join(folder, name.partition(".")[0])


def size_problem(size: int) -> str | None:
    return "the file is larger than 2 GiB" if size > MAX_FILE_BYTES else None
