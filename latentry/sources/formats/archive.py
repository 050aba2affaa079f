"""zip and tar archives, and WebDataset shards. Members are read in place, never extracted."""

import bz2
import gzip
import json
import lzma
import os
import posixpath
import struct
import tarfile
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import IO, Any, NamedTuple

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
from latentry.support.digests import Hasher, digest_values
from latentry.support.messages import first_line

DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, struct.error)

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


def _size_problem(size: int) -> str | None:
    return "the file is larger than 2 GiB" if size > MAX_FILE_BYTES else None


class Zip(Archive):
    @cached_property
    def _stream(self) -> IO[bytes]:
        return self.enter_context(self.file.open())

    def members(self) -> Iterator[Member]:
        for info in sorted(zipfile.ZipFile(self._stream).infolist(), key=lambda i: i.header_offset):
            if not info.is_dir():
                problem = "it is encrypted" if info.flag_bits & 1 else _size_problem(info.file_size)
                how = f"{info.compress_type} {info.file_size} {info.CRC}"
                yield Member(_zip_name(info), how, info.header_offset, info.compress_size, problem)

    def open_member(self, member: str, position: int, size: int) -> Callable[[int], bytes]:
        """By its offset: reading the directory again for every task would be quadratic."""
        info = zipfile.ZipInfo()
        info.compress_type, info.file_size, info.CRC = map(int, member.split())
        info.compress_size = size
        self._stream.seek(position)
        self._stream.seek(sum(struct.unpack("<26xHH", self._stream.read(30))), os.SEEK_CUR)
        return zipfile.ZipExtFile(self._stream, "r", info).read


def _zip_name(info: zipfile.ZipInfo) -> str:
    name = info.filename.replace("\\", "/")
    try:  # macOS writes UTF-8 without saying so
        return name if info.flag_bits & 0x800 else name.encode("cp437").decode()
    except UnicodeError:
        return name


class Tar(Archive):
    has_companions = True

    @cached_property
    def _stream(self) -> IO[bytes]:
        with self.file.open() as stream:
            head = stream.read(8)
        packed = [each for magic, each in DECOMPRESSORS.items() if head.startswith(magic)]
        return self.enter_context((self.unpacked(packed[0]) if packed else self.file).open())

    def members(self) -> Iterator[Member]:
        archive: Any = self.enter_context(tarfile.open(fileobj=self._stream, mode="r:"))  # noqa: SIM115
        files: dict[str, Member] = {}
        links = []
        while info := archive.next():
            archive.members.clear()  # it would keep every header
            if info.isreg():
                problem = "it is stored sparsely" if info.issparse() else _size_problem(info.size)
                files[posixpath.normpath(info.name)] = found = Member(
                    info.name, "", info.offset_data, info.size, problem
                )
                yield found
            elif info.islnk() or info.issym():
                start = posixpath.dirname(info.name) if info.issym() else ""
                links.append((info.name, posixpath.normpath(posixpath.join(start, info.linkname))))
        self._stream.seek(archive.offset)
        if self._stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end mark")  # tarfile takes a cut or a bad header for the end
        outside = Member("", "", 0, 0, "it is a link to something outside the archive")
        yield from (files.get(target, outside)._replace(path=name) for name, target in links)

    def open_member(self, member: str, position: int, size: int) -> Callable[[int], bytes]:
        self._stream.seek(position)
        return lambda most: self._stream.read(min(most, position + size - self._stream.tell()))
