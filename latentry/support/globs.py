"""Translate globs to regular expressions: `*`, `**`, `?`, `[0-9]`, `{a,b}` and `{000..009}`."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain

from latentry.errors import SpecError
from latentry.support.limits import (
    MAX_AMBIGUOUS_WILDCARDS,
    MAX_BRACES,
    MAX_EXPANSIONS,
    MAX_PATTERN_CHARACTERS,
)

FIELD = re.compile(r"\{([^\W\d]\w*)\}")
GLOB_HINT = "A * stays within one folder, and ** crosses any number."

_RANGE = r"\{[0-9]{1,18}\.\.[0-9]{1,18}\}"
_INNERMOST_BRACES = re.compile(rf"\{{[^{{}}]*,[^{{}}]*\}}|{_RANGE}")
_TOKEN = re.compile(rf"\*\*/|\*\*|\[!?\]?[^]]*\]|{_RANGE}|{FIELD.pattern}|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Glob:
    """A glob that matches whole paths. If `field` is set, each `{name}` captures that regex."""

    def __init__(self, text: str, field: str | None = None) -> None:
        self.text = text
        tokens = _tokens(text, field)
        try:
            self._regex = re.compile("".join(_parts(tokens, field)), re.DOTALL)
            self._quick = re.compile(_without_backtracking(tokens, field), re.DOTALL)
        except re.error as error:
            raise SpecError(f"The pattern {text} is not valid: {error.msg}.") from None

    def match(self, path: str) -> re.Match[str] | None:
        found = self._quick.fullmatch(path := nfc(path))
        # The quick regex accepts the same paths, but only the full one captures the fields.
        return self._regex.fullmatch(path) if found and self._regex.groups else found


def nfc(text: str) -> str:
    """Compose accents, because macOS stores names decomposed and keyboards type them composed."""
    return unicodedata.normalize("NFC", text)


def escape(name: str) -> str:
    return re.sub(r"[*?[{]", r"[\g<0>]", name)


def literal_glob(path: str) -> str:
    """Return a glob for `include` or `exclude` that matches this path, and not at other depths."""
    return escape(path) if "/" in path else f"/{escape(path)}"


def has_wildcard(glob: str) -> bool:
    return bool(re.search(r"[*?[]", glob))


def expand_braces(glob: str) -> list[str]:
    """Return one glob for each combination of the choices in braces."""
    _check_length(glob)
    count, rest = 1, glob
    while braces := _INNERMOST_BRACES.search(rest):
        count *= len(_numbers(braces[0]) if "," not in braces[0] else braces[0].split(","))
        rest = rest[: braces.start()] + rest[braces.end() :]
    if count > MAX_EXPANSIONS:
        raise SpecError(f"The braces in {glob} give more names than the limit of a million.")
    return _expanded(glob)


def _expanded(glob: str) -> list[str]:
    if not (braces := _INNERMOST_BRACES.search(glob)):
        return [glob]
    before, inside, after = glob[: braces.start()], braces[0][1:-1], glob[braces.end() :]
    width = inside.find("..")
    choices = inside.split(",") if "," in inside else (f"{n:0{width}}" for n in _numbers(braces[0]))
    return list(dict.fromkeys(chain.from_iterable(_expanded(before + c + after) for c in choices)))


def _numbers(braces: str) -> range:
    first, last = map(int, braces[1:-1].split(".."))
    if not 0 <= last - first < MAX_EXPANSIONS:
        raise SpecError(f"The range {braces} must ascend, and hold at most a million numbers.")
    return range(first, last + 1)


def _check_length(glob: str) -> None:
    if len(glob) > MAX_PATTERN_CHARACTERS:
        limit = f"{MAX_PATTERN_CHARACTERS:,} characters"
        raise SpecError(f"The pattern {glob[:40]}... is over the limit of {limit}.")
    if glob.count("{") > MAX_BRACES:
        raise SpecError(f"The pattern {glob[:40]}... is over the limit of {MAX_BRACES} braces.")


def _tokens(glob: str, field: str | None) -> list[re.Match[str]]:
    _check_length(glob)
    tokens = list(_TOKEN.finditer(nfc(glob).removeprefix("./")))
    # Each of these multiplies the ways to match a path.
    shape = "".join(_kind(token, field) for token in tokens)
    if len(re.findall(r"D|W(?=[^/W]*[{R][^/W]*W)", shape)) > MAX_AMBIGUOUS_WILDCARDS:
        raise SpecError(
            f"The pattern {glob} is over the limit of {MAX_AMBIGUOUS_WILDCARDS} wildcards that are "
            "** or have braces between them."
        )
    return tokens


def _kind(token: re.Match[str], field: str | None) -> str:
    """Return W within a folder, D across folders, R for a range, or c for one fixed character."""
    if token[0] == "*" or (token[1] and field):
        return "W"
    if token[0].startswith("**"):
        return "D"
    return token[0] if token[0] in "/{,}" else "R" if re.fullmatch(_RANGE, token[0]) else "c"


def _without_backtracking(tokens: list[re.Match[str]], field: str | None) -> str:
    """Translate to a regex without fields that matches the same paths, in nearly linear time.

    As in `fnmatch`, text between two wildcards in one name matches at its first occurrence.
    """
    parts, shape = _parts(tokens, field), "".join(_kind(token, field) for token in tokens)
    for wildcard in re.finditer("W", shape):
        parts[wildcard.start()] = "[^/]+?" if tokens[wildcard.start()][1] else "[^/]*?"
    for run in re.finditer("Wc*(?=W)", shape):
        parts[run.start()] = f"(?>{parts[run.start()]}"
        parts[run.end() - 1] += ")"
    return "".join(parts)


def _parts(tokens: list[re.Match[str]], field: str | None) -> list[str]:
    parts: list[str] = []
    unclosed: list[list[int]] = []  # where in `parts` each open brace is, and its commas
    for match in tokens:
        if match[0] == "{":
            unclosed.append([])
        if match[0] in ("{", ",") and unclosed:
            unclosed[-1].append(len(parts))
        parts.append(_translate_token(match, field))
        if match[0] == "}" and unclosed:
            start, *commas = unclosed.pop()
            for comma in commas:  # braces with no comma are plain text
                parts[start], parts[comma], parts[-1] = "(?:", "|", ")"
    return parts


def _translate_token(match: re.Match[str], field: str | None) -> str:
    token = match[0]
    if match[1] and field:
        return f"(?P<{match[1]}>{field})"
    if re.fullmatch(_RANGE, token):
        return f"(?:{'|'.join(_range_regexes(_numbers(token), token.find('..') - 1))})"
    if token.startswith("[") and len(token) > 2:
        members = re.escape(token[1:-1].removeprefix("!")).replace(r"\-", "-")
        return f"[^/{members}]" if token[1] == "!" else f"[{members}]"
    return _WILDCARDS.get(token) or re.escape(token)


def _range_regexes(numbers: range, width: int) -> Iterator[str]:
    """Cover the numbers with the fewest blocks of the form `12[0-9][0-9]`."""
    first = numbers.start
    while first < numbers.stop:
        text, free = f"{first:0{width}}", 0
        while (
            free < len(text)
            and not first % (size := 10 ** (free + 1))
            and first + size <= numbers.stop
        ):
            free += 1
        yield text[: len(text) - free] + "[0-9]" * free
        first += 10**free
