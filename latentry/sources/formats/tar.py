"""Read tar archives, including WebDataset shards."""

import io
import posixpath
import shutil
import tarfile
from collections.abc import Callable, Iterator
from typing import IO, Any, Self

from latentry.images.sniff import HEAD_BYTES
from latentry.sources.formats.archive import SIDECAR_SUFFIXES, Archive, Member, size_problem
from latentry.sources.image_files import is_image, suffix
from latentry.sources.other_files import TABLE_SUFFIXES
from latentry.tfrecord.foreign import file_compression

_FULL_SIZE = "LATENTRY.size"  # the header field for the size of a member that was not unpacked


class Tar(Archive):
    name = "tar"
    suffixes = r"\.(tar|tgz|gz|bz2|xz)$"
    reads_compressed = is_webdataset = True
    options = ("dataset",)
    label_column = "cls"

    @staticmethod
    def matches(name: str, head: bytes) -> bool:
        return head[257:262] == b"ustar"

    def context(self) -> object:
        return file_compression(self.file)  # offsets are into the unpacked copy, if there is one

    def unpack(self, source: IO[bytes], target: IO[bytes]) -> None:
        """Copy the archive, with only the headers of members that will never be read."""
        for archive, info in _headers(source, "r|"):
            data, head, size = io.BytesIO(), b"", info.size if info.isreg() else 0
            if info.isreg() and not size_problem(info.name, size):
                head = (data := archive.extractfile(info)).read(HEAD_BYTES)
            is_text = suffix(info.name) in (*SIDECAR_SUFFIXES, *TABLE_SUFFIXES, ".parquet")
            copy = tarfile.TarInfo(info.name)
            copy.type, copy.linkname = tarfile.REGTYPE if info.isreg() else info.type, info.linkname
            if head and (is_text or is_image(info.name, head)):
                copy.size = size
                target.write(copy.tobuf() + head)
                shutil.copyfileobj(data, target)
                target.write(bytes(-size % tarfile.BLOCKSIZE))
            else:
                copy.pax_headers = {_FULL_SIZE: str(size)}
                target.write(copy.tobuf())
        target.write(bytes(2 * tarfile.BLOCKSIZE))
        while source.read(1 << 22):  # the compression's checksum is at the end
            pass

    def members(self) -> Iterator[Member]:
        files: dict[str, Member] = {}
        links = []
        for _, info in _headers(self.stream, "r:"):
            if info.isreg():
                size = int(info.pax_headers.get(_FULL_SIZE, info.size))
                problem = (
                    "it is stored sparsely" if info.issparse() else size_problem(info.name, size)
                )
                member = Member(info.name, "", info.offset_data, info.size, problem)
                files[posixpath.normpath(info.name)] = member
                yield member
            elif info.islnk() or info.issym():
                start = posixpath.dirname(info.name) if info.issym() else ""
                links.append((info.name, posixpath.normpath(posixpath.join(start, info.linkname))))
        outside = Member("", "", 0, 0, "it is a link to something outside the archive")
        yield from (files.get(target, outside)._replace(path=name) for name, target in links)

    def open_member(self, member: str, position: int, size: int) -> Callable[[int], bytes]:
        self.stream.seek(position)
        return lambda limit: self.stream.read(min(limit, position + size - self.stream.tell()))


class _StrictHeader(tarfile.TarInfo):
    """Raises at a truncated or bad header, which `tarfile` takes for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # which `tarfile` does not export
                raise
            raise EOFError("it has no end-of-archive marker") from error


def _headers(stream: IO[bytes], mode: Any) -> Iterator[tuple[Any, tarfile.TarInfo]]:
    """Yield each member's header, with the open archive."""
    archive: Any
    with tarfile.open(fileobj=stream, mode=mode, tarinfo=_StrictHeader, bufsize=1 << 16) as archive:
        while info := archive.next():
            archive.members.clear()  # tarfile would otherwise keep every header in memory
            yield archive, info
