"""tar archives, and WebDataset shards."""

import posixpath
import tarfile
from collections.abc import Callable, Iterator
from typing import Any

from latentry.sources.formats.archive import Archive, Member, size_problem


class Tar(Archive):
    name = "tar"
    suffixes = r"\.(tar|tgz|gz|bz2|xz)$"
    reads_compressed = has_companions = True

    @staticmethod
    def matches(name: str, head: bytes) -> bool:
        return head[257:262] == b"ustar"

    def members(self) -> Iterator[Member]:
        archive: Any = self.enter_context(tarfile.open(fileobj=self.stream, mode="r:"))  # noqa: SIM115
        files: dict[str, Member] = {}
        links = []
        while info := archive.next():
            archive.members.clear()  # it would keep every header
            if info.isreg():
                problem = "it is stored sparsely" if info.issparse() else size_problem(info.size)
                files[posixpath.normpath(info.name)] = found = Member(
                    info.name, "", info.offset_data, info.size, problem
                )
                yield found
            elif info.islnk() or info.issym():
                start = posixpath.dirname(info.name) if info.issym() else ""
                links.append((info.name, posixpath.normpath(posixpath.join(start, info.linkname))))
        self.stream.seek(archive.offset)
        if self.stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end mark")  # tarfile takes a cut or a bad header for the end
        outside = Member("", "", 0, 0, "it is a link to something outside the archive")
        yield from (files.get(target, outside)._replace(path=name) for name, target in links)

    def open_member(self, member: str, position: int, size: int) -> Callable[[int], bytes]:
        self.stream.seek(position)
        return lambda most: self.stream.read(min(most, position + size - self.stream.tell()))
