"""The index row that every source produces for an image, and helpers for tables of them."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.images.corrections import file_digest
from latentry.images.decode import Picture
from latentry.images.samples import AS_STORED, PixelOptions
from latentry.schemas.decisions import Review
from latentry.schemas.project import ImagesSpec
from latentry.support.arrow_ops import conform, positions_in
from latentry.support.digests import digest_bytes, digest_rows
from latentry.support.messages import counted

ENTRY = pa.schema(
    {
        "id": pa.string(),
        "split": pa.string(),
        "label": pa.string(),
        "image": pa.string(),  # the digest of its content
        "problem": pa.string(),  # why it cannot be read, if that is known before decoding
        # Its location: a file of the source, and what that file's reader needs to find it.
        "file": pa.binary(),
        "reader": pa.string(),
        "member": pa.string(),
        "position": pa.int64(),
        "size": pa.int64(),
    }
)
# Only the rows of regions have these: the digest of the whole file, and what is cut out of it.
CONTENT, REGION = "content", "region"
VIDEO, SEEKABLE_VIDEO = "video", "seekable_video"  # the readers of frames
LOCATOR = [
    "id",
    "image",
    "problem",
    "file",
    "reader",
    "member",
    "position",
    "size",
    CONTENT,
    REGION,
]
METADATA_PREFIX = "metadata/"  # a column that reaches the records
INFERRED_PREFIX = "inferred/"  # a guessed column, dropped if the user has one of that name
DECISION = "decision"  # the column of each reviewed row's action
DOCUMENT = "table"  # stored instead of a digest, to mark a table or a list inside an archive

_FILE_DIGITS = 16
_EXAMPLES = 3
_STORED_INPUT = re.compile(r"/inputs/[0-9a-f]{32}/images\.(parquet|npz)$")


@dataclass(frozen=True)
class Ignored:
    """Files or images that are left out for one reason."""

    noun: str
    count: int
    examples: list[str]
    reason: str = ""
    option: str | None = None  # the selection option that asked for it

    def __str__(self) -> str:
        more = 0 if "*" in "".join(self.examples[-1:]) else self.count - len(self.examples)
        listed = ", ".join(self.examples) + (f" and {more:,} more" if more else "")
        reason = f"Not selected by {self.option}." if self.option else self.reason
        count = counted(self.count, self.noun, "boxes" if self.noun == "box" else None)
        return f"{count}: {listed}. {reason}".strip()


class Doubt(NamedTuple):
    """Something in a source that its inferred layout does not explain."""

    reason: str
    choices: dict[str, dict[str, Any]]  # the options that settle it, by title, the likeliest first

    def with_choice(self, title: str, options: dict[str, Any]) -> "Doubt":
        is_new = options not in self.choices.values()
        return Doubt(self.reason, self.choices | ({title: options} if is_new else {}))


@dataclass
class Scan:
    """The images found in a source, or in one of its files."""

    table: pa.Table
    labels: tuple[str, ...] = ()  # the class names, if the source has any
    warnings: list[str] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)
    classes: dict[str, Sequence[str]] = field(default_factory=dict)  # declared names, by column
    patterns: tuple[str, ...] = ()
    has_own_labels: bool = False  # the labels come from a container, not from paths
    has_text: bool = False  # something was read that `encoding` applies to
    array_dtypes: list[str] = field(default_factory=list)  # of any arrays of pixels
    warned: dict[str, str] = field(default_factory=dict)  # why a warning names an image, by id
    renamed_classes: dict[str, str] = field(default_factory=dict)  # from old name to current name
    excluded: dict[str, str | None] = field(default_factory=dict)  # see `ImageIndex`
    stranded: list[str] = field(default_factory=list)  # likewise
    review: Review | None = None
    listed: list[str] = field(default_factory=list)  # the ids that a table or a list names

    def warn_of(self, ids: Iterable[str], reason: str) -> None:
        """Record a warning's reason for each image, since its text names only a few of them."""
        for id_ in ids:
            self.warned[id_] = f"{self.warned[id_]}; {reason}" if id_ in self.warned else reason

    def add_column(self, name: str, values: Any, source: str) -> None:
        """Add a metadata column. If its name is taken, tell the user to rename it in `source`."""
        if METADATA_PREFIX + name in self.table.column_names:
            raise SpecError(f"The images already have a column {name}. Rename it in {source}.")
        self.table = self.table.append_column(METADATA_PREFIX + name, values)

    def ignore(
        self, noun: str, paths: Sequence[str], reason: str = "", option: str | None = None
    ) -> None:
        self.add_ignored(
            Ignored(noun, len(paths), [path_id(p) for p in paths[:_EXAMPLES]], reason, option)
        )

    def add_ignored(self, new: Ignored) -> None:
        """Record what was left out, merging it with an earlier entry for the same reason."""
        for position, old in enumerate(self.ignored):
            if (old.noun, old.reason, old.option) == (new.noun, new.reason, new.option):
                examples = (old.examples + new.examples)[: max(_EXAMPLES, len(old.examples))]
                self.ignored[position] = replace(
                    old, count=old.count + new.count, examples=examples
                )
                return
        if new.count:
            self.ignored.append(new)

    def drop(self, rows: Any, noun: str, reason: str = "", option: str | None = None) -> None:
        """Remove the rows that a boolean mask selects, and record why."""
        rows = pa.array(rows, pa.bool_()) if isinstance(rows, list | np.ndarray) else rows
        if len(ids := self.table["id"].filter(rows)):
            self.add_ignored(Ignored(noun, len(ids), ids[:_EXAMPLES].to_pylist(), reason, option))
            self.table = self.table.filter(pc.invert(rows))


def entries(columns: dict[str, Any], metadata: dict[str, Any] | None = None) -> pa.Table:
    """Build a table with the ENTRY schema, followed by the prefixed metadata columns."""
    schema = pa.schema(ENTRY.field(name) for name in columns)
    table = conform(pa.table(columns, schema=schema), ENTRY)
    for name, values in (metadata or {}).items():
        table = table.append_column(METADATA_PREFIX + name, values)
    return table


def locators(table: pa.Table) -> pa.Table:
    """Return the columns that say where each row's image is."""
    return table.select([name for name in LOCATOR if name in table.column_names])


def file_ids(ids: Any) -> Any:
    """Return the id of each region's file."""
    return pc.replace_substring_regex(ids, "#(xywh|t)=[^#]*$", "")


def region_digest(content: str, cut: str) -> str:
    """Return a region's digest. It ends with the end of its file's digest, for `same_files`."""
    return digest_bytes(f"{content} {cut}".encode())[:-_FILE_DIGITS] + content[-_FILE_DIGITS:]


def same_files(rows: pa.Table, others: pa.Table) -> Any:
    """Find a row of `others` from each row's file, by content or else by id. -1 means none."""
    contents = (pc.utf8_slice_codeunits(each["image"], -_FILE_DIGITS) for each in (rows, others))
    by_content = positions_in(*contents)
    by_id = positions_in(file_ids(rows["id"]), file_ids(others["id"]))
    return np.where(by_content < 0, by_id, by_content)


def metadata_of(table: pa.Table) -> pa.Table:
    """Return the metadata columns, without their prefix."""
    names = [name for name in table.column_names if name.startswith(METADATA_PREFIX)]
    unprefixed = [name.removeprefix(METADATA_PREFIX) for name in names]
    return table.select(names).rename_columns(unprefixed)


def group_keys(table: pa.Table, column: str) -> Any:
    """Return each row's group as text. Rows without one are grouped by their file."""
    values = table[METADATA_PREFIX + column].cast(pa.string())
    if not values.null_count:
        return values
    return pc.coalesce(values, pc.binary_join_element_wise("\0", file_ids(table["id"]), ""))


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


def with_id_prefix(table: pa.Table, path: str) -> pa.Table:
    """Prefix every id with the path of the file that holds the images."""
    return with_column(table, "id", pc.binary_join_element_wise(path_id(path), table["id"], "/"))


def is_from_memory(spec: ImagesSpec) -> bool:
    return bool(_STORED_INPUT.search(spec.path or ""))


def is_stored_input(spec: ImagesSpec) -> bool:
    """Return whether the source is a copy of rows given in memory, with the options applied."""
    return is_from_memory(spec) and str(spec.path).endswith(".parquet")


def file_options(spec: ImagesSpec) -> PixelOptions:
    """Return the options for decoding the source's image files."""
    return (
        AS_STORED if is_stored_input(spec) else PixelOptions(spec.value_range, spec.channel_order)
    )


def picture_digest(picture: Picture, options: PixelOptions) -> str:
    if isinstance(picture, bytes):
        return options.key(file_digest(picture))
    return digest_rows(picture[None])[0]


def path_id(path: str | bytes) -> str:
    """Convert a path to an id, escaping any bytes that are not valid UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")
