"""Read tar archives, including WebDataset shards."""

import posixpath
import tarfile
from collections.abc import Callable, Iterator
from typing import Any

from latentry.sources.formats.archive import Archive, Member, size_problem


class Tar(Archive):
    name = "tar"
    suffixes = r"\.(tar|tgz|gz|bz2|xz)$"
    reads_compressed = has_sidecars = True

    @staticmethod
    def matches(name: str, head: bytes) -> bool:
        return head[257:262] == b"ustar"

    def members(self) -> Iterator[Member]:
        archive: Any = self.enter_context(tarfile.open(fileobj=self.stream, mode="r:"))  # noqa: SIM115
        files: dict[str, Member] = {}
        links = []
        while info := archive.next():
            archive.members.clear()  # tarfile would otherwise keep every header in memory
            if info.isreg():
                problem = "it is stored sparsely" if info.issparse() else size_problem(info.size)
                member = Member(info.name, "", info.offset_data, info.size, problem)
                files[posixpath.normpath(info.name)] = member
                yield member
            elif info.islnk() or info.issym():
                start = posixpath.dirname(info.name) if info.issym() else ""
                links.append((info.name, posixpath.normpath(posixpath.join(start, info.linkname))))
        # tarfile stops silently at a truncated or bad header, so check for the end marker.
        self.stream.seek(archive.offset)
        if self.stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end-of-archive marker")
        outside = Member("", "", 0, 0, "it is a link to something outside the archive")
        yield from (files.get(target, outside)._replace(path=name) for name, target in links)

    def open_member(self, member: str, position: int, size: int) -> Callable[[int], bytes]:
        self.stream.seek(position)
        return lambda limit: self.stream.read(min(limit, position + size - self.stream.tell()))
