"""Read zip archives."""

import os
import struct
import zipfile
from collections.abc import Callable, Iterator
from functools import cached_property

from latentry.errors import SpecError
from latentry.sources.entries import Scan
from latentry.sources.formats.archive import Archive, Member, size_problem
from latentry.support.text import guess_warning


class Zip(Archive):
    name = "zip"
    suffixes = r"\.zip$"

    @staticmethod
    def matches(name: str, head: bytes) -> bool:
        return head.startswith(b"PK")

    def scan(self) -> Scan:
        scan = super().scan()
        scan.has_text = True
        if self._is_legacy and not self.spec.encoding:
            subject = f"The names in {self.file.name}"
            scan.warnings.append(guess_warning(subject, "code page 437 (cp437)"))
        return scan

    def members(self) -> Iterator[Member]:
        for info in sorted(self._directory, key=lambda info: info.header_offset):
            if not (name := self._name(info).replace("\\", "/")).endswith("/"):
                problem = (
                    "it is encrypted" if info.flag_bits & 1 else size_problem(name, info.file_size)
                )
                key = f"{info.compress_type} {info.file_size} {info.CRC}"
                yield Member(name, key, info.header_offset, info.compress_size, problem)

    def open_member(self, member: str, position: int, size: int) -> Callable[[int], bytes]:
        """Open a member by offset. Reading the directory for every task would be quadratic."""
        info = zipfile.ZipInfo()
        info.compress_type, info.file_size, info.CRC = map(int, member.split())
        info.compress_size = size
        self.stream.seek(position)
        self.stream.seek(sum(struct.unpack("<26xHH", self.stream.read(30))), os.SEEK_CUR)
        return zipfile.ZipExtFile(self.stream, "r", info).read

    @cached_property
    def _directory(self) -> list[zipfile.ZipInfo]:
        return zipfile.ZipFile(self.stream).infolist()

    @cached_property
    def _is_legacy(self) -> bool:
        """Whether names are in a local code page. macOS writes UTF-8, but does not declare it."""
        names = filter(None, map(_undeclared_name, self._directory))
        return any(_decoded(name, "utf-8") is None for name in names)

    def _name(self, info: zipfile.ZipInfo) -> str:
        if not (raw := _undeclared_name(info)):
            return info.filename
        if not (self.spec.encoding and self._is_legacy):
            return _decoded(raw, "utf-8") or info.filename
        if not (name := _decoded(raw, self.spec.encoding)):
            problem = f"In {self.file}, the name {raw!r} is not {self.spec.encoding}."
            raise SpecError(f"{problem} Set another encoding (--encoding).")
        return name


def _undeclared_name(info: zipfile.ZipInfo) -> bytes | None:
    """Return the name's bytes, unless the archive says what they mean."""
    is_declared = info.flag_bits & 0x800 or info.filename != info.orig_filename
    return None if is_declared else info.filename.encode("cp437")


def _decoded(name: bytes, encoding: str) -> str | None:
    try:
        return name.decode(encoding)
    except UnicodeError:
        return None
