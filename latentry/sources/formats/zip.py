"""Read zip archives."""

import os
import struct
import zipfile
from collections.abc import Callable, Iterator

from latentry.sources.formats.archive import Archive, Member, size_problem


class Zip(Archive):
    name = "zip"
    suffixes = r"\.zip$"

    @staticmethod
    def matches(name: str, head: bytes) -> bool:
        return head.startswith(b"PK")

    def members(self) -> Iterator[Member]:
        for info in sorted(zipfile.ZipFile(self.stream).infolist(), key=lambda i: i.header_offset):
            if not info.is_dir():
                problem = (
                    "it is encrypted"
                    if info.flag_bits & 1
                    else size_problem(info.filename, info.file_size)
                )
                key = f"{info.compress_type} {info.file_size} {info.CRC}"
                yield Member(_zip_name(info), key, info.header_offset, info.compress_size, problem)

    def open_member(self, member: str, position: int, size: int) -> Callable[[int], bytes]:
        """Open a member by offset. Reading the directory for every task would be quadratic."""
        info = zipfile.ZipInfo()
        info.compress_type, info.file_size, info.CRC = map(int, member.split())
        info.compress_size = size
        self.stream.seek(position)
        self.stream.seek(sum(struct.unpack("<26xHH", self.stream.read(30))), os.SEEK_CUR)
        return zipfile.ZipExtFile(self.stream, "r", info).read


def _zip_name(info: zipfile.ZipInfo) -> str:
    name = info.filename.replace("\\", "/")
    try:  # macOS writes UTF-8 without setting the UTF-8 flag
        return name if info.flag_bits & 0x800 else name.encode("cp437").decode()
    except UnicodeError:
        return name
