"""List the files of a source: a folder, one file, a glob, or a list of files."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property, partial

from latentry.compute.local import IN_PROCESS, Compute
from latentry.errors import AccessError, SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources import workers
from latentry.sources.digits import digits_folder
from latentry.sources.image_files import is_hidden
from latentry.store.fs import Location, Stat, locate
from latentry.store.fs.disk import Disk
from latentry.store.layout import FOLDERS, MARKER, Store
from latentry.support.globs import GLOB_HINT, Glob, expand_braces, has_wildcard
from latentry.support.messages import some
from latentry.support.progress import log
from latentry.support.text import decode_text
from latentry.support.threads import thread_map


@dataclass
class Listing:
    root: Location
    files: dict[str, Stat]
    is_folder: bool = False  # every file under `root` is listed
    is_one_file: bool = False
    glob: str = ""
    is_list: bool = False
    consumed: set[str] = field(default_factory=set)  # the files that were read, or accounted for
    compute: Compute = IN_PROCESS  # where to read its containers

    @cached_property
    def nearby(self) -> Collection[str]:
        """The paths among which to look for the tables, captions and labels of the listed files."""
        if self.is_folder:
            return self.files
        folders = {""}
        for folder in map(scope, self.files):
            while folder not in folders:
                folders.add(folder)
                folder = scope(folder[:-1])
        try:
            return {folder + name for folder in folders for name in self.at(folder).names()}
        except (AccessError, PermissionError):  # one may read a file without listing its folder
            return self.files

    def at(self, folder: str) -> Location:
        """Return the location of a folder that `scope` gave."""
        return self.root / folder.rstrip("/") if folder else self.root

    def stats(self, paths: list[str]) -> dict[str, Stat]:
        """Return the stats of nearby files."""
        return _stats(self.root, [path for path in paths if path not in self.files]) | {
            path: self.files[path] for path in paths if path in self.files
        }


def source_root(store: Store, spec: ImagesSpec) -> Location:
    """Return the folder that the index's paths are relative to. For a glob, that is its start."""
    if not spec.path:
        return digits_folder(store)
    location = locate(spec.path)
    if not location.is_dir():
        location = location.parent
    while re.search(r"[*?[{]", location.url) and not location.is_dir():
        location = location.parent
    return location


def list_source(store: Store, spec: ImagesSpec, compute: Compute = IN_PROCESS) -> Listing:
    root = source_root(store, spec)
    location = locate(spec.path) if spec.path else root
    listing = partial(Listing, root, compute=compute)
    if spec.files:
        if location != root:
            raise SpecError(f"files is set, so {location} must be the folder that they are in.")
        return listing(_named_files(root, read_lines(spec.files, spec.encoding)), is_list=True)
    if location == root:
        return listing(walk_files(root, compute), is_folder=True)
    if stat := location.stat():
        return listing({location.name: stat}, is_one_file=True)
    glob = location.url.removeprefix(root.url).lstrip("/")
    if not (files := _matching_files(root, glob, compute)):
        if has_wildcard(glob):
            raise SpecError(f"No file matches {location}. {GLOB_HINT}")
        raise SpecError(f"{location} does not exist. Pass a folder or file of images.")
    return listing(files, glob=glob)


def read_lines(path: str, encoding: str | None) -> list[str]:
    """Read a file with one path or id on each line."""
    if not (file := locate(path)).is_file():
        raise SpecError(
            f"{file} does not exist. Pass a text file with one id or path on each line."
        )
    text = decode_text(file.read(), file, encoding)
    return [line for line in re.split(r"[\r\n]+", text) if line.strip()]


def scope(path: str) -> str:
    """Return the folder part of a path, with its trailing slash."""
    return path[: path.rfind("/") + 1]


def walk_files(root: Location, compute: Compute = IN_PROCESS) -> dict[str, Stat]:
    """Return the folder's files, except hidden ones and those of a Latentry store."""
    files = {path: stat for path, stat in workers.walk(compute, root) if not is_hidden(path)}
    stores = [scope(path) for path in files if path.rpartition("/")[2] == MARKER]
    own = "|".join([*(f"{name}/" for name in FOLDERS), "inputs/[0-9a-f]{32}/", re.escape(MARKER)])
    for store in stores:
        log.info(f"Ignored the Latentry store in {root / store}")
        pattern = re.compile(f"{re.escape(store)}({own})")
        files = {path: stat for path, stat in files.items() if not pattern.match(path)}
    return files


def _stats(root: Location, paths: list[str]) -> dict[str, Stat]:
    def stat(path: str) -> Stat | None:
        return (root / path).stat()

    stats = map(stat, paths) if isinstance(root, Disk) else thread_map(stat, paths, 32)
    return {path: found for path, found in zip(paths, stats, strict=True) if found}


def _named_files(root: Location, paths: list[str]) -> dict[str, Stat]:
    """Return the files at these paths, and in these folders. Each must exist."""
    paths = [posixpath.normpath(path.removeprefix(f"{root.url}/")) for path in paths]
    files = _stats(root, paths)
    folders = [path for path in paths if path not in files]
    if missing := [path for path in folders if not (root / path).is_dir()]:
        raise SpecError(f"{root} does not have {some(missing)}. Restore it, or do not list it.")
    for folder in folders:
        files |= {f"{folder}/{path}": stat for path, stat in walk_files(root / folder).items()}
    return files


def _matching_files(root: Location, text: str, compute: Compute) -> dict[str, Stat]:
    """Return the files that match a glob, or else those in the folders that match it."""
    if not has_wildcard(text):
        names = expand_braces(text)
        return _named_files(root, names) if names != [text] else {}
    glob = Glob(text)
    if "/" in text or "**" in text:
        files = {path: stat for path, stat in walk_files(root, compute).items() if glob.match(path)}
    else:
        files = _stats(root, [n for n in root.names() if glob.match(n) and not is_hidden(n)])
    inside = Glob(f"{text}/**")
    return files or {
        path: stat for path, stat in walk_files(root, compute).items() if inside.match(path)
    }
