"""The base class of the zip and tar readers. Members are read in place, never extracted."""

import io
import json
import posixpath
import struct
import tarfile
import zipfile
from abc import abstractmethod
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from latentry.errors import SpecError
from latentry.images.corrections import file_digest
from latentry.images.sniff import HEAD_BYTES
from latentry.sources.entries import METADATA_FILE, METADATA_PREFIX, Scan, entries, path_id
from latentry.sources.formats.container import Container
from latentry.sources.formats.webdataset import keep_one_image_per_sample, sidecar_stem
from latentry.sources.image_files import (
    IMAGE_SUFFIXES,
    ignore_files,
    is_hidden,
    is_image,
    is_metadata_file,
    suffix,
)
from latentry.sources.metadata.captions import CAPTION_SUFFIXES, add_captions
from latentry.sources.metadata.columns import columns_of_rows
from latentry.sources.unsupported import unsupported
from latentry.support.compression import DECOMPRESSION_ERRORS
from latentry.support.digests import digest_values
from latentry.support.limits import MAX_MEMBER_BYTES, MAX_SIDECAR_BYTES
from latentry.support.messages import first_line
from latentry.support.text import decode_text

DAMAGE = (zipfile.BadZipFile, tarfile.TarError, struct.error, *DECOMPRESSION_ERRORS)

SIDECAR_SUFFIXES = (".cls", ".json", *CAPTION_SUFFIXES)


class Member(NamedTuple):
    """A file in an archive. `member`, `position` and `size` are passed to `open_member`."""

    path: str
    member: str
    position: int
    size: int
    problem: str | None = None


class Archive(Container):
    ids_are_paths = True
    is_webdataset = False  # members that share a key are one sample, with .cls and .json files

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
        rows, others, unread = [], [], {}
        sidecars: dict[str, dict[str, bytes]] = {}
        sidecar_suffixes = SIDECAR_SUFFIXES if self.is_webdataset else CAPTION_SUFFIXES
        for member in self.members():
            member = member._replace(path=path_id(member.path).removeprefix("./"))
            if is_hidden(member.path):
                continue
            if is_metadata_file(member.path):
                rows.append((*member, METADATA_FILE))
            elif suffix(member.path) not in sidecar_suffixes:
                if row := self._image_row(member):
                    rows.append(row)
                else:
                    others.append(member.path)
            elif isinstance(content := self._sidecar(member), str):
                others.append(f"{member.path} ({content})")
                unread[posixpath.splitext(member.path)[0]] = member.path, content
            else:
                stem, extension = posixpath.splitext(member.path)
                sidecars.setdefault(stem, {})[extension.lower()] = content
        names = ("id", "member", "position", "size", "problem", "image")
        scan = Scan(entries({name: [row[n] for row in rows] for n, name in enumerate(names)}))
        if self.is_webdataset:
            keep_one_image_per_sample(scan, sidecars, self.spec.dataset, self.file)
        stems = [sidecar_stem(id_, sidecars) for id_ in scan.table["id"].to_pylist()]
        for id_ in scan.table["id"].to_pylist() if unread else ():
            if failure := unread.get(sidecar_stem(id_, unread)):
                raise SpecError(f"In {self.file}, {failure[0]} cannot be read: {failure[1]}.")
        for stem in sidecars.keys() - set(stems):
            others += [stem + extension for extension in sidecars[stem]]
        if sidecars:
            self._add_sidecars(scan, stems, sidecars)
        ignore_files(
            scan, {path: getattr(unsupported(path), "noun", "") for path in sorted(others)}
        )
        return scan

    def _sidecar(self, member: Member) -> bytes | str:
        """Return the member's content, or why it cannot be read."""
        try:
            return member.problem or self.read(*member[1:4])
        except (*DAMAGE, NotImplementedError) as error:
            return f"it cannot be unpacked: {first_line(error)}"

    def _add_sidecars(
        self, scan: Scan, stems: list[str], sidecars: dict[str, dict[str, bytes]]
    ) -> None:
        def caption_file(stem: str) -> tuple[str, bytes] | None:
            for ending in CAPTION_SUFFIXES:
                if ending in sidecars.get(stem, ()):
                    return f"{stem}{ending} in {self.file}", sidecars[stem][ending]
            return None

        texts = add_captions(scan, list(map(caption_file, stems)), self.spec.encoding)
        if not self.is_webdataset:
            return
        fields = [
            self._fields(stem, sidecars.get(stem, {}), text)
            for stem, text in zip(stems, texts, strict=True)
        ]
        metadata, warnings = columns_of_rows(fields, self.file)
        scan.warnings += warnings
        for name, values in metadata.items():
            scan.table = scan.table.append_column(METADATA_PREFIX + name, values)

    def _image_row(self, member: Member) -> tuple[Any, ...] | None:
        """Return the member's fields and its digest, or None if it is not an image."""
        if not self.hashes and suffix(member.path) in IMAGE_SUFFIXES:
            return (*member, "")
        head, data, problem = b"", io.BytesIO(), member.problem
        try:
            read = self.open_member(*member[1:4]) if not problem else lambda _: b""
            if is_image(member.path, head := read(HEAD_BYTES)):
                data.writelines(chain([head], iter(lambda: read(1 << 22), b"")))
        except (*DAMAGE, NotImplementedError) as error:
            problem = f"it cannot be unpacked: {first_line(error)}"
        if not is_image(member.path, head):
            return None
        digest = (
            digest_values(member.path, problem)
            if problem
            else self.pixel_options.key(file_digest(data))
        )
        return (*member[:4], problem, digest)

    def _fields(self, stem: str, files: dict[str, bytes], text: str | None) -> dict[str, Any]:
        """Parse a sample's sidecar files into metadata fields."""
        try:
            fields = json.loads(files.get(".json", "{}"))
            fields = fields if isinstance(fields, dict) else {"json": fields}
            if ".txt" in files:
                fields["txt"] = text
            if ".cls" in files:
                name = decode_text(files[".cls"], f"{stem}.cls", self.spec.encoding).strip()
                fields["cls"] = int(name) if name.removeprefix("-").isdecimal() else name
        except (ValueError, RecursionError) as error:
            reason = first_line(error)
            raise SpecError(f"{self.file}: a sidecar file of {stem} is damaged: {reason}") from None
        return dict(fields)


def size_problem(path: str, size: int) -> str | None:
    """Return why a member is not read, if its header shows it to be too large."""
    if suffix(path) in SIDECAR_SUFFIXES:
        return "the file is larger than the limit of 16 MiB" if size > MAX_SIDECAR_BYTES else None
    return "the file is larger than the limit of 512 MiB" if size > MAX_MEMBER_BYTES else None
