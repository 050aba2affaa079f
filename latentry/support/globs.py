"""Translate globs to regular expressions: `*`, `**`, `?`, `[0-9]`, `{a,b}` and `{000..009}`."""

import re
import unicodedata
from itertools import chain

from latentry.errors import SpecError

FIELD = re.compile(r"\{([^\W\d]\w*)\}")
GLOB_HINT = "A * stays within one folder, and ** crosses any number."

_RANGE = r"\{[0-9]{1,18}\.\.[0-9]{1,18}\}"
_INNERMOST_BRACES = re.compile(rf"\{{[^{{}}]*,[^{{}}]*\}}|{_RANGE}")
_TOKEN = re.compile(rf"\*\*/|\*\*|\[!?\]?[^]]*\]|{_RANGE}|{FIELD.pattern}|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_MAX_RANGE = 1_000_000


class Glob:
    """A glob that matches whole paths. If `field` is set, each `{name}` captures that regex."""

    def __init__(self, text: str, field: str | None = None) -> None:
        self.text = text
        try:
            self._regex = re.compile(_translate(nfc(text).removeprefix("./"), field), re.DOTALL)
        except re.error as error:
            raise SpecError(f"The pattern {text} is not valid: {error.msg}.") from None

    def match(self, path: str) -> re.Match[str] | None:
        return self._regex.fullmatch(nfc(path))


def nfc(text: str) -> str:
    """Compose accents, because macOS stores names decomposed and keyboards type them composed."""
    return unicodedata.normalize("NFC", text)


def escape(name: str) -> str:
    return re.sub(r"[*?[{]", r"[\g<0>]", name)


def has_wildcard(glob: str) -> bool:
    return bool(re.search(r"[*?[]", glob))


def expand_braces(glob: str) -> list[str]:
    """Return one glob for each combination of the choices in braces."""
    if not (braces := _INNERMOST_BRACES.search(glob)):
        return [glob]
    before, after = glob[: braces.start()], glob[braces.end() :]
    expanded = (expand_braces(before + choice + after) for choice in _choices(braces[0]))
    return list(dict.fromkeys(chain.from_iterable(expanded)))


def _choices(braces: str) -> list[str]:
    if "," in braces:
        return braces[1:-1].split(",")
    first, last = braces[1:-1].split("..")
    if not 0 <= int(last) - int(first) < _MAX_RANGE:
        raise SpecError(f"The range {braces} must ascend, and hold at most a million numbers.")
    return [str(number).zfill(len(first)) for number in range(int(first), int(last) + 1)]


def _translate(glob: str, field: str | None) -> str:
    parts: list[str] = []
    unclosed: list[list[int]] = []  # where in `parts` each open brace is, and its commas
    for match in _TOKEN.finditer(glob):
        if match[0] == "{":
            unclosed.append([])
        if match[0] in ("{", ",") and unclosed:
            unclosed[-1].append(len(parts))
        parts.append(_translate_token(match, field))
        if match[0] == "}" and unclosed:
            start, *commas = unclosed.pop()
            for comma in commas:  # braces with no comma are plain text
                parts[start], parts[comma], parts[-1] = "(?:", "|", ")"
    return "".join(parts)


def _translate_token(match: re.Match[str], field: str | None) -> str:
    token = match[0]
    if match[1] and field:
        return f"(?P<{match[1]}>{field})"
    if re.fullmatch(_RANGE, token):
        return f"(?:{'|'.join(_choices(token))})"
    if token.startswith("[") and len(token) > 2:
        members = re.escape(token[1:-1].removeprefix("!")).replace(r"\-", "-")
        return f"[^/{members}]" if token[1] == "!" else f"[{members}]"
    return _WILDCARDS.get(token) or re.escape(token)
