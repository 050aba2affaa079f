"""CSV and TSV files with types. A column gets a type only if every value has it."""

from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.ingest.tables.dialect import Rows
from latentry.store.fs import Location
from latentry.support.progress import log
from latentry.support.threads import chunked

_BLOCK_ROWS = 16384
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"]
_SPACES = " \u00a0\u202f'"


def _number(decimal: str, grouping: str) -> str:
    """A leading zero makes it text: 007 is a name."""
    whole = rf"(0|[1-9][0-9]*|[1-9][0-9]{{0,2}}([{grouping}{_SPACES}][0-9]{{3}})+)"
    return rf"[+-]?(({whole}(\{decimal}[0-9]*)?|\{decimal}[0-9]+)(e[+-]?[0-9]+)?|nan|inf(inity)?)"


# Each way to read a column. "." and "," are numbers with that decimal mark.
_READINGS = {
    "bool": "true|false",
    "int": r"[+-]?(0|[1-9][0-9]*)",
    ".": _number(".", ","),
    ",": _number(",", "."),
}


class Delimited:
    """Reads the file once to find the types, and again for `batches`."""

    def __init__(
        self, file: Location, as_text: Collection[str] = (), decimal: str | None = None
    ) -> None:
        self._rows = rows = Rows(file)
        if rows.title:
            log.warning(f"{file}: skipped what stands above the header: {rows.title[0]!r:.80}")
        self.names = rows.names
        allowed = _READINGS.keys() - ({".", ","} - {decimal} if decimal else set())
        possible = {name: set() if name in as_text else set(allowed) for name in self.names}
        with_commas: set[str] = set()
        filled: dict[str, str] = {}  # an example from each column that has a value
        fractions: set[tuple[str, str]] = set()
        self.nullable: set[str] = set()
        marked_missing = set()
        for block in text_blocks(self._rows):
            for name, column in block.items():
                values = _values(column)
                if pc.any(pc.equal(column, "")).as_py():
                    self.nullable.add(name)
                if values.null_count:
                    marked_missing.add(name)
                if len(values := values.drop_null()):
                    if name not in as_text and possible[name] and (odd := _odd_one_out(values)):
                        log.warning(
                            f"{file}: the column {name} stays text, because of {odd!r:.40}."
                        )
                    filled[name] = max(filled.get(name, ""), values[0].as_py(), key=len)
                    possible[name] = {each for each in possible[name] if _all_read_as(values, each)}
                    fractions |= {(name, each) for each in ".," if _has_fraction(values, each)}
                    with_commas |= {name} if pc.any(_matches(values, ",")).as_py() else set()
        possible = {name: possible[name] for name in filled}
        proven = {mark for each in possible.values() for mark in ".," if each == {mark}}
        # Between commas, a quoted "3,10" is as likely a list as a number.
        proven -= {rows.delimiter}
        usual = decimal or (proven.pop() if len(proven) == 1 else None)
        self._readings = {
            name: self._choose(name, each, usual, name in with_commas, filled[name])
            for name, each in possible.items()
            if each
        }
        self._integers = {
            name for name, each in self._readings.items() if (name, each) not in fractions
        }
        self.nullable |= marked_missing & self._readings.keys()

    def batches(self) -> Iterator[pa.RecordBatch]:
        for block in text_blocks(self._rows):
            yield pa.record_batch({name: self._typed(name, each) for name, each in block.items()})

    def _choose(
        self, name: str, possible: set[str], usual: str | None, has_commas: bool, example: str
    ) -> str:
        if possible == {self._rows.delimiter} != {usual}:
            raise SpecError(
                f"{self._rows.file}: in the column {name}, values such as {example} may be "
                "numbers or text. For numbers give --decimal , and for text --decimal ."
            )
        if len(possible) == 1 or "int" in possible:
            return "int" if "int" in possible else next(iter(possible))
        if usual or not (has_commas or (self._rows.delimiter == ";" and "." in example)):
            return usual or "."
        raise SpecError(
            f"{self._rows.file}: in the column {name}, values such as {example} may be "
            "decimals or thousands. Say which is the decimal mark: --decimal . or --decimal ,"
        )

    def _typed(self, name: str, column: pa.Array) -> pa.Array:
        if not (reading := self._readings.get(name)):
            return pc.if_else(pc.equal(column, ""), None, column)
        values = pc.utf8_lower(_values(column))
        if reading == "bool":
            return pc.equal(values, "true")
        grouping = "." if reading == "," else ","
        digits = pc.replace_substring_regex(values, rf"^\+|[{grouping}{_SPACES}]", "")
        number = pa.int64() if name in self._integers else pa.float64()
        return pc.replace_substring(digits, ",", ".").cast(number)


def text_blocks(rows: Rows) -> Iterator[dict[str, pa.Array]]:
    for block in chunked(rows, _BLOCK_ROWS):
        columns = (pa.array(cells, pa.string()) for cells in zip(*block, strict=True))
        yield dict(zip(rows.names, columns, strict=True))


def _values(column: pa.Array) -> Any:
    trimmed = pc.replace_substring(pc.utf8_trim_whitespace(column), "\N{MINUS SIGN}", "-")
    return pc.if_else(pc.is_in(trimmed, pa.array(_MISSING)), None, trimmed)


def _matches(values: pa.Array, pattern: str) -> Any:
    return pc.match_substring_regex(values, pattern, ignore_case=True)


def _all_read_as(values: pa.Array, reading: str) -> bool:
    if not pc.all(_matches(values, f"^({_READINGS[reading]})$")).as_py():
        return False
    # A whole number beyond 64 bits stays text: as a float it would be rounded.
    long = values.filter(_matches(values, rf"^[+-]?([0-9][.,{_SPACES}]?){{19,}}$")).to_pylist()
    whole = ("".join(filter(str.isdigit, each)) for each in long if reading not in each)
    return all(int(digits[:30]) < 2**63 for digits in whole)


def _has_fraction(values: pa.Array, mark: str) -> bool:
    return bool(pc.any(_matches(values, f"[{mark}a-z]")).as_py())


def _odd_one_out(values: pa.Array) -> str | None:
    """A value with more than digits, in a column that is mostly numbers."""
    odd = values.filter(
        pc.invert(_matches(values, f"^([0-9]+|{_READINGS['.']}|{_READINGS[',']})$"))
    )
    return str(odd[0]) if 0 < len(odd) < len(values) / 2 else None
