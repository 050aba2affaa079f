"""Detect a delimited file's separator and header, and read its rows as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from latentry.errors import SpecError
from latentry.images.sniff import failed_download
from latentry.store.fs import Location
from latentry.support.messages import some
from latentry.support.text import decode_text

_DELIMITERS = ",\t;|"
_SAMPLE_CHARACTERS = 1 << 20
_SAMPLE_ROWS = 100

csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))


class Rows:
    """The data rows of a CSV or TSV file, as text.

    A first row with a cell that `is_key` accepts is data, and the table then has no header.
    """

    def __init__(
        self, file: Location, encoding: str | None, is_key: Callable[[str], bool] = lambda _: False
    ) -> None:
        text = decode_text(file.read(), file, encoding)
        self.file, sample = file, text[:_SAMPLE_CHARACTERS]
        # StringIO would take four bytes for each character.
        self._text = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
        self._notes: list[str] = []
        self._short_lines: list[int] = []
        self._header_lines: list[int] = []
        if problem := failed_download(sample.encode()):
            raise SpecError(f"The table {file} is {problem}.")
        declared = re.match(r'"?sep=(.)"?[,;\t]*\r?\n', sample)  # Excel's delimiter line
        score = partial(_delimiter_score, sample, is_key)
        self.delimiter = declared[1] if declared else max(_DELIMITERS, key=score)
        rows = _sample_rows(sample, self.delimiter)[bool(declared) :]
        if rows and len(rows[0][1]) == 1 and is_key(rows[0][1][0].split()[0]):
            self.delimiter, rows = " ", _sample_rows(sample, " ")  # Caffe's "path label" lists
        self.has_header = not (rows and any(map(is_key, rows[0][1])))
        if not self.has_header:
            rows.insert(0, (rows[0][0] - 1, [""] * len(rows[0][1])))
        position = self._header_position(rows) if self.has_header else 0
        self._header_line, header = rows[position]
        if position:
            title = " ".join(filter(None, rows[0][1]))
            self._notes.append(f"{file.name}: ignored the text above the header: {title!r:.80}")
        self._header = [cell.strip() for cell in header]
        used = _used_columns(rows[position:])
        self._kept = [n for n, name in enumerate(self._header) if name or n in used]
        self.names = [self._header[n] or f"column_{n + 1}" for n in self._kept]
        if duplicates := [name for name, count in Counter(self.names).items() if count > 1]:
            raise SpecError(f"{file} has two columns named {duplicates[0]}. Rename one.")

    @property
    def warnings(self) -> list[str]:
        """What was padded or skipped. It is complete once the rows have been read."""
        lines = {
            "too few cells, so the rest are empty": self._short_lines,
            "the header again, so it is skipped": self._header_lines,
        }
        return self._notes + [
            f"{self.file.name}, line {some(numbers)}: the row has {problem}."
            for problem, numbers in lines.items()
            if numbers
        ]

    def __iter__(self) -> Iterator[list[str]]:
        """Yield the data rows, skipping empty rows and repeats of the header."""
        width = len(self._header)
        self._text.seek(0)
        self._short_lines, self._header_lines = [], []
        reader = _reader(self._text, self.delimiter, strict=True)
        try:
            for cells in reader:
                if reader.line_num <= self._header_line or not "".join(cells).strip():
                    continue
                if len(cells) != width or len(self._kept) != width:
                    cells = self._fit_to_header(cells, reader.line_num)
                if cells == self.names:
                    self._header_lines.append(reader.line_num)
                else:
                    yield cells
        except csv.Error as error:
            line = reader.line_num
            raise SpecError(f"{self.file}, line {line}: {error}. Check its quotes.") from None

    def _fit_to_header(self, cells: list[str], line: int) -> list[str]:
        """Pad a short row and drop the unused columns. Raise if that would drop a value."""
        if any(cell.strip() for n, cell in enumerate(cells) if n not in self._kept):
            raise SpecError(
                f"{self.file}, line {line}, has a value in a column without a name. "
                f"Put quotes around values that contain {self.delimiter!r}."
            )
        if self._kept and len(cells) <= self._kept[-1]:
            self._short_lines.append(line)
        return [cells[n] if n < len(cells) else "" for n in self._kept]

    def _header_position(self, rows: list[tuple[int, list[str]]]) -> int:
        """Return the position of the first row that names every column.

        The first name may be empty, because pandas writes its index column without a name.
        """
        if not rows:
            raise SpecError(f"The table {self.file} is empty.")
        width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
        columns = {n for n in _used_columns(rows) if n < width}
        for position, (line, cells) in enumerate(rows):
            filled = _used_columns([(line, cells)])
            if columns - {0} <= filled or len(filled) > width:
                # This may be data below a short header, or an indented title above the real header.
                is_data = position and any(map(_is_number, cells))
                if is_data or (0 not in filled and _starts_with_header(rows[position + 1 :])):
                    raise self._ambiguous_header(rows[position - bool(is_data)][0])
                return position
            if len(filled) > max(len(columns) / 2, 1) and len(cells) >= width - 1:
                raise self._ambiguous_header(line)
        return 0

    def _ambiguous_header(self, line: int) -> SpecError:
        return SpecError(
            f"{self.file}, line {line}, may be a title, or a header with an unnamed "
            "column. Delete the line, or name every column."
        )


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"[+-]?[0-9][0-9.,]*", cell.strip()) is not None


def _starts_with_header(rows: list[tuple[int, list[str]]]) -> bool:
    """Return whether the first row is all words and is above a column of numbers."""
    if len(rows) < 2 or not all(map(str.strip, rows[0][1])) or any(map(_is_number, rows[0][1])):
        return False
    columns = zip(*(cells for _, cells in rows[1:]), strict=False)
    return any(all(map(_is_number, column)) for column in columns)


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _sample_rows(sample: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Return the first non-empty rows, each with its line number."""
    reader = _reader(io.StringIO(sample, newline=""), delimiter)
    rows = ((reader.line_num, cells) for cells in reader if "".join(cells).strip())
    return list(islice(rows, _SAMPLE_ROWS))


def _delimiter_score(sample: str, is_key: Callable[[str], bool], delimiter: str) -> tuple[int, ...]:
    """Rank a delimiter by the rows that it gives one width, a key at the start, and that width."""
    rows = _sample_rows(sample, delimiter)
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return bool(count) and is_key(rows[0][1][0]), count, width


def _used_columns(rows: list[tuple[int, list[str]]]) -> set[int]:
    return {n for _, cells in rows for n, cell in enumerate(cells) if cell.strip()}
