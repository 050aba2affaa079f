"""The base class of the zip and tar readers. Members are read in place, never extracted."""

import io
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
from latentry.sources.entries import METADATA_FILE, Scan, entries, path_id
from latentry.sources.formats.container import Container
from latentry.sources.formats.image_files import (
    ignored_files_warning,
    is_hidden,
    is_image,
    is_metadata_file,
    suffix,
)
from latentry.sources.metadata.columns import columns_of_rows
from latentry.sources.metadata.labels import take_label
from latentry.support.compression import DECOMPRESSION_ERRORS
from latentry.support.digests import Hasher, digest_values
from latentry.support.limits import MAX_MEMBER_BYTES, MAX_SIDECAR_BYTES
from latentry.support.messages import first_line

DAMAGE = (zipfile.BadZipFile, tarfile.TarError, struct.error, *DECOMPRESSION_ERRORS)

SIDECAR_SUFFIXES = (".cls", ".txt", ".json")


class Member(NamedTuple):
    """A file in an archive. `member`, `position` and `size` are passed to `open_member`."""

    path: str
    member: str
    position: int
    size: int
    problem: str | None = None


class Archive(Container):
    ids_are_paths = True
    has_sidecars = False  # WebDataset's .cls, .txt and .json files beside each image

    @abstractmethod
    def members(self) -> Iterator[Member]: ...

    @abstractmethod
    def open_member(self, member: str, position: int, size: int) -> Callable[[int], bytes]:
        """Return a function that reads up to the given number of further bytes of the member."""

    def read(self, member: str, position: int, size: int) -> bytes:
        read = self.open_member(member, position, size)
        data = io.BytesIO()  # joining the pieces would take twice the memory
        data.writelines(iter(lambda: read(1 << 24), b""))
        return data.getvalue()

    def scan(self) -> Scan:
        rows, others = [], []
        sidecars: dict[str, dict[str, bytes]] = {}
        for member in self.members():
            member = member._replace(path=path_id(member.path).removeprefix("./"))
            if is_hidden(member.path):
                continue
            is_sidecar = self.has_sidecars and suffix(member.path) in SIDECAR_SUFFIXES
            if is_metadata_file(member.path):
                rows.append((*member, METADATA_FILE))
            elif is_sidecar and not member.problem:
                stem, extension = posixpath.splitext(member.path)
                sidecars.setdefault(stem, {})[extension.lower()] = self.read(*member[1:4])
            elif is_sidecar:
                others.append(f"{member.path} ({member.problem})")
            elif row := self._image_row(member):
                rows.append(row)
            else:
                others.append(member.path)
        names = ("id", "member", "position", "size", "problem", "image")
        columns: dict[str, Any] = {name: [row[n] for row in rows] for n, name in enumerate(names)}
        stems = [_sample_key(id_, sidecars) for id_ in columns["id"]]
        for stem in sidecars.keys() - set(stems):
            others += [stem + extension for extension in sidecars[stem]]
        fields = [self._fields(stem, sidecars.get(stem, {})) for stem in stems]
        metadata, warnings = columns_of_rows(fields, self.file)
        labels = take_label(metadata, columns, self.spec.label_column or "cls", lambda _: ())
        warnings += ignored_files_warning(sorted(others))
        return Scan(entries(columns, metadata), labels, warnings)

    def _image_row(self, member: Member) -> tuple[Any, ...] | None:
        """Return the member's fields and its digest, or None if it is not an image."""
        head, hasher, problem = b"", Hasher(), member.problem
        try:
            read = self.open_member(*member[1:4]) if not problem else lambda _: b""
            data = head = read(HEAD_BYTES)
            while data and is_image(member.path, head):
                hasher.update(data)
                data = read(1 << 22)
        except (*DAMAGE, NotImplementedError) as error:
            problem = f"it cannot be unpacked: {first_line(error)}"
        if not is_image(member.path, head):
            return None
        digest = digest_values(member.path, problem) if problem else hasher.digest()
        return (*member[:4], problem, digest)

    def _fields(self, stem: str, files: dict[str, bytes]) -> dict[str, Any]:
        """Parse a sample's sidecar files into metadata fields."""
        try:
            fields = json.loads(files.get(".json", "{}"))
            fields = fields if isinstance(fields, dict) else {"json": fields}
            if ".txt" in files:
                fields["txt"] = files[".txt"].decode()
            if ".cls" in files:
                name = files[".cls"].decode().strip()
                fields["cls"] = int(name) if name.removeprefix("-").isdecimal() else name
        except (ValueError, RecursionError) as error:
            reason = first_line(error)
            raise SpecError(f"{self.file}: a sidecar file of {stem} is damaged: {reason}") from None
        return dict(fields)


def _sample_key(path: str, stems: dict[str, Any]) -> str:
    """Return the stem that an image shares with its sidecar files.

    WebDataset's key ends at the first dot of the name, but `a.b.jpg` may also go with `a.b.txt`.
    """
    if (stem := posixpath.splitext(path)[0]) in stems:
        return stem
    folder, name = posixpath.split(path)
    return posixpath.join(folder, name.partition(".")[0])


def size_problem(path: str, size: int) -> str | None:
    """Return why a member is not read, if its header shows it to be too large."""
    if suffix(path) in SIDECAR_SUFFIXES:
        return "the file is larger than the limit of 16 MiB" if size > MAX_SIDECAR_BYTES else None
    return "the file is larger than the limit of 512 MiB" if size > MAX_MEMBER_BYTES else None
