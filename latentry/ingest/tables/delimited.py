"""Read CSV and TSV files with inferred types. A column gets a type only if all its values fit."""

from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.ingest.tables.dialect import Rows
from latentry.support.threads import chunked

_BLOCK_ROWS = 16384
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"]
_SPACES = " \u00a0\u202f'"


def _number_pattern(decimal: str, grouping: str) -> str:
    """Return a regex for numbers. It excludes leading zeros, because 007 is an identifier."""
    whole = rf"(0|[1-9][0-9]*|[1-9][0-9]{{0,2}}([{grouping}{_SPACES}][0-9]{{3}})+)"
    return rf"[+-]?(({whole}(\{decimal}[0-9]*)?|\{decimal}[0-9]+)(e[+-]?[0-9]+)?|nan|inf(inity)?)"


# The types that a column can have. "." and "," mean numbers with that decimal mark.
_PATTERNS = {
    "bool": "true|false",
    "int": r"[+-]?(0|[1-9][0-9]*)",
    ".": _number_pattern(".", ","),
    ",": _number_pattern(",", "."),
}


class Delimited:
    """A CSV or TSV file with typed columns.

    The file is read once to infer the types, and again by `batches`. The columns in `as_text` stay
    text. `decimal` is the decimal mark, or None to infer it.
    """

    def __init__(
        self, rows: Rows, as_text: Collection[str] = (), decimal: str | None = None
    ) -> None:
        self._rows, self.names = rows, rows.names
        self.warnings: list[str] = []
        allowed = _PATTERNS.keys() - ({".", ","} - {decimal} if decimal else set())
        possible = {name: set() if name in as_text else set(allowed) for name in self.names}
        with_commas: set[str] = set()
        examples: dict[str, str] = {}  # an example from each column that has a value
        fractions: set[tuple[str, str]] = set()
        self.nullable: set[str] = set()
        marked_missing = set()
        for block in text_blocks(self._rows):
            for name, column in block.items():
                if pc.any(pc.equal(column, "")).as_py():
                    self.nullable.add(name)
                if not possible[name]:  # it is text
                    continue
                if (values := _values(column)).null_count:
                    marked_missing.add(name)
                if not len(values := values.drop_null()):
                    continue
                examples[name] = max(examples.get(name, ""), values[0].as_py(), key=len)
                possible[name] = _kinds_that_fit(values, possible[name])
                if not possible[name] and (stray := _stray_text(values)):
                    self.warnings.append(
                        f"{rows.file.name}: reading {name} as text because of {stray!r:.40}."
                    )
                if possible[name] <= {".", ","}:
                    fractions |= {(name, m) for m in possible[name] if _has_fraction(values, m)}
                    if pc.any(pc.match_substring(values, ",")).as_py():
                        with_commas.add(name)
        self.warnings += rows.warnings
        possible = {name: possible[name] for name in examples}
        proven = {mark for kinds in possible.values() for mark in ".," if kinds == {mark}}
        # In a comma-separated file, a quoted "3,10" is as likely to be a list as a number.
        proven -= {rows.delimiter}
        file_mark = decimal or (proven.pop() if len(proven) == 1 else None)
        self._kinds = {
            name: self._choose_kind(name, kinds, file_mark, name in with_commas, examples[name])
            for name, kinds in possible.items()
            if kinds
        }
        self._integers = {name for name, _ in self._kinds.items() - fractions}
        self.nullable |= marked_missing & self._kinds.keys()

    def batches(self) -> Iterator[pa.RecordBatch]:
        for block in text_blocks(self._rows):
            yield pa.record_batch({name: self._convert(name, block[name]) for name in block})

    def _choose_kind(
        self, name: str, possible: set[str], file_mark: str | None, has_commas: bool, example: str
    ) -> str:
        """Choose among the types that fit a column, or raise if its values are ambiguous.

        `file_mark` is the decimal mark that was passed or that other columns established.
        """
        where = f"{self._rows.file}: in the column {name}, values such as {example}"
        if possible == {self._rows.delimiter} != {file_mark}:
            advice = "Pass '--decimal ,' for numbers or '--decimal .' for text."
            raise SpecError(f"{where} may be numbers or text. {advice}")
        if len(possible) == 1 or "int" in possible:
            return "int" if "int" in possible else next(iter(possible))
        if file_mark or not (has_commas or (self._rows.delimiter == ";" and "." in example)):
            return file_mark or "."
        advice = "Set the decimal mark with '--decimal .' or '--decimal ,'."
        raise SpecError(f"{where} may be decimals or thousands. {advice}")

    def _convert(self, name: str, column: pa.Array) -> pa.Array:
        if not (kind := self._kinds.get(name)):
            return pc.if_else(pc.equal(column, ""), None, column)
        values = pc.utf8_lower(_values(column))
        if kind == "bool":
            return pc.equal(values, "true")
        grouping = "." if kind == "," else ","
        digits = pc.replace_substring_regex(values, rf"^\+|[{grouping}{_SPACES}]", "")
        number = pa.int64() if name in self._integers else pa.float64()
        return pc.replace_substring(digits, ",", ".").cast(number)


def text_blocks(rows: Rows) -> Iterator[dict[str, pa.Array]]:
    """Yield blocks of rows as string columns, by name."""
    for block in chunked(rows, _BLOCK_ROWS):
        columns = (pa.array(cells, pa.string()) for cells in zip(*block, strict=True))
        yield dict(zip(rows.names, columns, strict=True))


def _values(column: pa.Array) -> Any:
    """Trim whitespace, normalise minus signs, and replace missing-value markers by null."""
    trimmed = pc.replace_substring(pc.utf8_trim_whitespace(column), "\N{MINUS SIGN}", "-")
    return pc.if_else(pc.is_in(trimmed, pa.array(_MISSING)), None, trimmed)


def _matches(values: pa.Array, pattern: str) -> Any:
    return pc.match_substring_regex(values, pattern, ignore_case=True)


def _kinds_that_fit(values: pa.Array, kinds: set[str]) -> set[str]:
    """Try as few patterns as possible, because Arrow compiles each one anew for every call."""
    if "int" in kinds and _all_match(values, "int"):
        return kinds - {"bool"}  # an integer is a number with either decimal mark
    return {kind for kind in kinds - {"int"} if _all_match(values, kind)}


def _all_match(values: pa.Array, kind: str) -> bool:
    if not pc.all(_matches(values, f"^({_PATTERNS[kind]})$")).as_py():
        return False
    # An integer beyond 64 bits stays text, because a float would round it.
    if pc.max(pc.utf8_length(values)).as_py() < 19:
        return True
    long = values.filter(_matches(values, rf"^[+-]?([0-9][.,{_SPACES}]?){{19,}}$")).to_pylist()
    whole = ("".join(filter(str.isdigit, value)) for value in long if kind not in value)
    return all(int(digits[:30]) < 2**63 for digits in whole)


def _has_fraction(values: pa.Array, mark: str) -> bool:
    return bool(pc.any(_matches(values, f"[{mark}a-z]")).as_py())


def _stray_text(values: pa.Array) -> str | None:
    """Return a non-numeric value if the column is mostly, but not entirely, numbers."""
    is_number = _matches(values, f"^([0-9]+|{_PATTERNS['.']}|{_PATTERNS[',']})$")
    stray = values.filter(pc.invert(is_number))
    return str(stray[0]) if 0 < len(stray) < len(values) / 2 else None
