"""Apply the options that choose images: `include`, `exclude`, `exclude_ids`, `where`, `limit`."""

import re
from collections.abc import Collection, Sequence
from pathlib import PureWindowsPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from latentry.errors import SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import METADATA_PREFIX, REGION, Scan, file_ids, metadata_of
from latentry.sources.listing import Listing, read_lines
from latentry.store.fs.location import Location, Stat
from latentry.support.conditions import where_mask
from latentry.support.digests import column_hashes
from latentry.support.globs import Glob, nfc
from latentry.support.messages import choices, some


class PathFilter:
    """Globs as in .gitignore: one with no slash matches at any depth, and a folder covers all."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._globs = {text: Glob(_anchored(text) + "{,/**}") for text in texts}
        self.unused = dict.fromkeys(texts)  # the globs that have matched nothing yet

    def __bool__(self) -> bool:
        return bool(self._globs)

    def matches(self, path: str) -> bool:
        found = [text for text, glob in self._globs.items() if glob.match(path)]
        for text in found:
            self.unused.pop(text, None)
        return bool(found)


class PathSelection:
    """`include` and `exclude`. What they leave out is treated as if it were not there."""

    def __init__(self, spec: ImagesSpec) -> None:
        self.include, self.exclude = PathFilter(spec.include), PathFilter(spec.exclude)
        self._names_files = bool(self.include)

    def selects(self, path: str) -> bool:
        """Return whether a file would be read, if it were there."""
        is_included = not self._names_files or self.include.matches(path)
        return is_included and not self.exclude.matches(path)

    def choose_files(self, scan: Scan, paths: Collection[str], may_hold_many: bool) -> list[str]:
        """Return the files to read: all of them if `include` may name members of archives."""
        included = list(filter(self.include.matches, paths)) if self.include else list(paths)
        if may_hold_many and self.include.unused:
            self._names_files = False
            return list(paths)
        chosen = set(included)
        scan.ignore("file", [path for path in paths if path not in chosen], option="include")
        return included

    def exclude_files(self, scan: Scan, listing: Listing) -> dict[str, Stat]:
        """Return the listed files that are not excluded."""
        if not self.exclude or listing.is_one_file:
            return listing.files
        excluded = dict.fromkeys(filter(self.exclude.matches, listing.files))
        scan.ignore("file", list(excluded), option="exclude")
        return {path: stat for path, stat in listing.files.items() if path not in excluded}

    def choose_rows(self, scan: Scan) -> None:
        """Apply the globs to the images inside archives and other files of many."""
        if self.exclude:
            unwanted = [self.exclude.matches(id_) for id_ in scan.table["id"].to_pylist()]
            scan.drop(unwanted, "image", option="exclude")
        if self.include:
            unwanted = [not self.include.matches(id_) for id_ in scan.table["id"].to_pylist()]
            scan.drop(unwanted, "image", option="include")

    def warnings(self) -> list[str]:
        unused = {"include": self.include.unused, "exclude": self.exclude.unused}
        return [f"{key}: nothing matches {some(texts)}." for key, texts in unused.items() if texts]


def check_relative(spec: ImagesSpec, root: Location) -> None:
    """Raise if a glob is a whole path. It would be taken to start at the source, and not match."""
    for glob in (*spec.include, *spec.exclude):
        if glob.startswith(f"{root}/"):
            raise SpecError(
                f"include and exclude take paths inside the source. For {glob}, write "
                f"{glob.removeprefix(f'{root}/')}."
            )


def select_rows(scan: Scan, spec: ImagesSpec, dropped: Collection[str] = ()) -> pa.Table:
    """Apply `exclude_ids`, `where` and `limit`, and return the rows that `exclude_ids` lists.

    They change no image's split or label number. `dropped` has the ids that a review left out.
    """
    excluded = scan.table[:0]
    if spec.exclude_ids:
        excluded = _exclude_ids(scan, spec.exclude_ids, spec.encoding, dropped)
    for name, values in spec.where.items():
        _keep_where(scan, name, values)
    if spec.limit and spec.limit < len(scan.table):
        unwanted = np.ones(len(scan.table), bool)
        unwanted[np.argsort(limit_ranks(scan.table["id"]))[: spec.limit]] = False
        scan.drop(unwanted, "image", option="limit")
    return excluded


def limit_ranks(ids: pa.ChunkedArray) -> NDArray[np.uint64]:
    """Hash the ids. `limit` keeps the lowest, so a larger sample contains every smaller one."""
    return column_hashes(ids, "limit:")


def _anchored(text: str) -> str:
    text = text.rstrip("/")
    return text.removeprefix("/") if "/" in text else f"**/{text}"


def _exclude_ids(scan: Scan, file: str, encoding: str | None, dropped: Collection[str]) -> pa.Table:
    lines, ids = read_lines(file, encoding), scan.table["id"].to_pylist()
    if lines and re.match(r'(?i)"?id"?[,;\t].*action', lines[0]):
        raise SpecError(
            f"{file} is a table of decisions, not a list of ids. Give it to review (--review)."
        )
    if REGION in scan.table.column_names:  # a file stands for all its regions
        files, named = file_ids(scan.table["id"]).to_pylist(), {nfc(line).strip() for line in lines}
        regions = [id_ for id_, file in zip(ids, files, strict=True) if nfc(file) in named]
        present = set(map(nfc, files))
        lines = [line for line in lines if nfc(line).strip() not in present] + regions
    # `latentry flagged` writes UTF-8, whatever the source's own files are in.
    spellings = {id_.encode().decode(encoding, "replace"): id_ for id_ in ids} if encoding else {}
    # Two names may differ only in how an accent is composed, so the exact one comes first.
    spellings |= {nfc(id_): id_ for id_ in ids} | {id_: id_ for id_ in (*ids, *dropped)}

    def id_of(line: str) -> str:
        known = map(spellings.get, (line, nfc(line), nfc(line).strip()))
        return next(filter(None, known), line.strip())

    listed = dict.fromkeys(map(id_of, lines))
    if unknown := [id_ for id_ in listed if id_ not in spellings]:
        if paths := [id_ for id_ in unknown if PureWindowsPath(id_).anchor]:
            raise SpecError(f"exclude_ids takes ids, such as {some(ids[:1])}, not {paths[0]}.")
        scan.warnings.append(
            f"exclude_ids: no image has the id {some(unknown, 3)}. Ids look like {some(ids[:1])}."
        )
    scan.excluded, is_listed = dict.fromkeys(map(nfc, listed)), [id_ in listed for id_ in ids]
    excluded = scan.table.filter(pa.array(is_listed, pa.bool_()))
    scan.drop(is_listed, "image", option="exclude_ids")
    return excluded


def _keep_where(scan: Scan, name: str, values: Sequence[str]) -> None:
    own = ["split", *(["label"] if scan.labels else [])]
    names = [*own, *metadata_of(scan.table).column_names]
    if name not in names:
        raise SpecError(f"where: unknown column '{name}'. {choices(name, names, 'columns')}")
    column = scan.table[name if name in own else METADATA_PREFIX + name]
    matches, warning = where_mask(column, name, values)
    scan.warnings += filter(None, [warning])
    scan.drop(pc.invert(matches), "image", option="where")
