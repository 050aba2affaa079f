"""Write an export's dataset card, from its manifest, which has no local path."""

import json
import re
from importlib.resources import files
from pathlib import Path

from latentry.dataset.export.card_metadata import card_metadata
from latentry.schemas.export import ExportManifest
from latentry.schemas.features import children
from latentry.support.messages import printable

# A word in which no renderer finds markup, a formula or an address.
_PLAIN_WORD = re.compile(
    r"""&|[("']*[^!-/:-@[-`{-~]+(([-',/]|(?<=\d)\.(?=\d))[^\W_]+)*[)"'.,;:!?%]*"""
)


def dataset_card(manifest: ExportManifest, folder: Path) -> str:
    import jinja2

    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"code": _code, "prose": _prose, "json": json.dumps, "repr": ascii}
    template = environment.from_string(files(__package__).joinpath("card.jinja").read_text())
    body = template.render(dict(manifest), children=children)
    return f"---\n{card_metadata(manifest, folder)}---\n\n{body.strip()}\n"


def _code(value: object) -> str:
    """Return a code span. Backslashes would not do: renderers still link escaped addresses."""
    text = re.sub("[\n\u2028\u2029]", lambda end: ascii(end[0])[1:-1], printable(str(value)))
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if "`" in text or not text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def _prose(text: str) -> str:
    """Return a paragraph for each line, with each word that could be markup as code."""
    lines = (" ".join(map(_word, line.split())) for line in text.splitlines())
    # "1." would start a list.
    return "\n\n".join(re.sub(r"^(\d+)([.)])(?!\d)", r"\1\\\2", line) for line in lines if line)


def _word(word: str) -> str:
    if word.isprintable() and _PLAIN_WORD.fullmatch(word):
        return word
    stem = word.rstrip(".,;:") or word
    return _code(stem) + word.removeprefix(stem)
