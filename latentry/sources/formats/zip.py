"""Read zip archives."""

import os
import struct
import zipfile
from collections.abc import Callable, Iterator
from functools import cached_property

from latentry.sources.entries import Scan
from latentry.sources.formats.archive import Archive, Member, size_problem
from latentry.support.text import not_text


class Zip(Archive):
    name = "zip"
    suffixes = r"\.zip$"

    @staticmethod
    def matches(name: str, head: bytes) -> bool:
        return head.startswith(b"PK")

    def scan(self) -> Scan:
        scan = super().scan()
        scan.has_text = True
        return scan

    def members(self) -> Iterator[Member]:
        for info in sorted(self._directory, key=lambda info: info.header_offset):
            if not (name := info.filename.replace("\\", "/")).endswith("/"):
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
        encoding = self.spec.encoding  # for the names that the archive does not mark as UTF-8
        try:
            return zipfile.ZipFile(self.stream, metadata_encoding=encoding or "utf-8").infolist()
        except UnicodeError:
            raise not_text(f"A name in {self.file}", encoding) from None
