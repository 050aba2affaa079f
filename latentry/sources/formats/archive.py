"""The base class of the zip and tar readers. Members are read in place, never extracted."""

import io
import json
import struct
import tarfile
import zipfile
from abc import abstractmethod
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from latentry.errors import SpecError
from latentry.images.corrections import file_digest
from latentry.images.sniff import HEAD_BYTES
from latentry.sources.entries import DOCUMENT, METADATA_PREFIX, Scan, entries, path_id
from latentry.sources.formats.container import Container
from latentry.sources.formats.webdataset import keep_one_image_per_sample, main_field, sidecars_of
from latentry.sources.image_files import IMAGE_SUFFIXES, is_hidden, is_image, suffix
from latentry.sources.metadata.captions import CAPTION, CAPTION_SUFFIXES, add_captions
from latentry.sources.metadata.columns import columns_of_rows, stacked
from latentry.sources.other_files import describes_many, ignore_files, likely_documents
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
        rows, others = [], dict[str, Member]()
        sidecars: dict[str, bytes | str] = {}
        sidecar_suffixes = SIDECAR_SUFFIXES if self.is_webdataset else CAPTION_SUFFIXES
        for member in self.members():
            member = member._replace(path=path_id(member.path).removeprefix("./"))
            if is_hidden(member.path):
                continue
            if suffix(member.path) in sidecar_suffixes:
                sidecars[member.path] = self._sidecar(member)
            elif row := self._image_row(member):
                rows.append(row)
                continue
            others[member.path] = member
        scan = Scan(_table(rows))
        if self.is_webdataset:
            keep_one_image_per_sample(scan, sidecars, self.spec.dataset, self.file)
        ids = scan.table["id"].to_pylist()
        if any(samples := sidecars_of(ids, sidecars, self.is_webdataset)):
            self._add_sidecars(scan, samples, sidecars)
        for path in chain.from_iterable(sample.values() for sample in samples):
            others.pop(path, None)
        if documents := [(*others.pop(path), DOCUMENT) for path in likely_documents(others, ids)]:
            scan.table = stacked([scan.table, _table(documents)], scan.warnings)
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
        self, scan: Scan, samples: list[dict[str, str]], sidecars: dict[str, bytes | str]
    ) -> None:
        def content(path: str) -> bytes:
            if isinstance(found := sidecars[path], str):
                raise SpecError(f"In {self.file}, {path} cannot be read: {found}.")
            return found

        captions = (main_field(sample, CAPTION, CAPTION_SUFFIXES) for sample in samples)
        files = [(f"{path} in {self.file}", content(path)) if path else None for path in captions]
        add_captions(scan, files, self.spec.encoding)
        if not self.is_webdataset:
            return
        fields = [self._fields(sample, content) for sample in samples]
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

    def _fields(self, sample: dict[str, str], content: Callable[[str], bytes]) -> dict[str, Any]:
        """Parse a sample's sidecar files into metadata fields."""
        fields: dict[str, Any] = {}
        label = main_field(sample, "label", (".cls",))
        for field, path in sorted(sample.items(), key=lambda item: suffix(item[1]) != ".json"):
            name, ending = field.rpartition(".")[0] or field[1:], suffix(path)
            if ending == ".json":
                value = self._json(path, content(path))
                is_main = path == main_field(sample, "", (".json",))
                fields |= value if is_main and isinstance(value, dict) else {name: value}
            elif name != CAPTION:
                text = decode_text(content(path), f"{path} in {self.file}", self.spec.encoding)
                if ending == ".cls" and (text := text.strip()).removeprefix("-").isdecimal():
                    fields["cls" if path == label else name] = int(text)
                else:
                    fields["cls" if path == label else name] = text
        return fields

    def _json(self, path: str, data: bytes) -> Any:
        try:
            return json.loads(data)
        except (ValueError, RecursionError) as error:
            reason = first_line(error)
            raise SpecError(f"{self.file}: the sidecar file {path} is damaged: {reason}") from None


def _table(rows: list[tuple[Any, ...]]) -> pa.Table:
    names = ("id", "member", "position", "size", "problem", "image")
    return entries({name: [row[n] for row in rows] for n, name in enumerate(names)})


def size_problem(path: str, size: int) -> str | None:
    """Return why a member is not read, if its header shows it to be too large."""
    if suffix(path) in SIDECAR_SUFFIXES and not describes_many(path):
        return "the file is larger than the limit of 16 MiB" if size > MAX_SIDECAR_BYTES else None
    return "the file is larger than the limit of 512 MiB" if size > MAX_MEMBER_BYTES else None
