"""Turn the doubts about a source into a question: its likely readings, each with its counts."""

import json
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from latentry.errors import LatentryError, SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import Doubt, Scan
from latentry.sources.names import split_order
from latentry.support.arrow_ops import tally
from latentry.support.messages import counted, format_facts, some

Read = Callable[[ImagesSpec], tuple[Scan, Doubt | None]]

_MAX_READINGS = 3
_MAX_DOUBTS = 6


class Reading(NamedTuple):
    """One way to read a source, with the options that choose it and what they give."""

    title: str
    options: dict[str, Any]
    splits: dict[str, int]
    classes: tuple[str, ...]
    unlabelled: int
    ignored: list[str]  # the images that it leaves out unasked

    @property
    def flags(self) -> str:
        return shlex.join(word for item in self.options.items() for word in _flag(*item))


class AmbiguousSourceError(SpecError):
    """A source can be read in several ways, and the user has to choose."""

    def __init__(self, source: str, reasons: Sequence[str], readings: Sequence[Reading]) -> None:
        super().__init__(source, reasons, readings)
        self.source, self.reasons, self.readings = source, reasons, readings

    def __str__(self) -> str:
        return self.describe(with_keys=True)

    def describe(self, with_keys: bool) -> str:
        lines = [f"It is not clear how to read {self.source}.", *(f"  {r}" for r in self.reasons)]
        for number, reading in enumerate(self.readings, 1):
            splits = ", ".join(f"{count:,} {split}" for split, count in reading.splits.items())
            classes = f"{len(reading.classes):,}: {some(reading.classes)}"
            if reading.unlabelled:
                classes += f"; none for {counted(reading.unlabelled, 'image')}"
            facts = {
                "images": f"{sum(reading.splits.values()):,}: {splits}",
                "classes": classes if reading.classes else "none",
                "ignored": "\n".join(reading.ignored),
                "flags": reading.flags,
                "keys": json.dumps(reading.options, ensure_ascii=False) if with_keys else "",
            }
            lines += ["", *format_facts(f"{number}. {reading.title}", facts.items())]
        keys = ", or its keys to the call or to the images in the project file" if with_keys else ""
        return "\n".join([*lines, "", f"To choose a reading, add its flags to the command{keys}."])


def question(spec: ImagesSpec, doubt: Doubt, read: Read) -> AmbiguousSourceError:
    """Try each choice. One that leads to a further doubt is completed with that one's choices."""
    reasons = {doubt.reason: None}

    def readings(doubt: Doubt, titles: list[str], chosen: dict[str, Any]) -> Iterator[Reading]:
        branches = [
            follow([*titles, title], _merged(spec, chosen, options))
            for title, options in doubt.choices.items()
        ]
        while branches:  # the best reading of each choice comes before the second of any
            if reading := next(branch := branches.pop(0), None):
                branches.append(branch)
                yield reading

    def follow(titles: list[str], options: dict[str, Any]) -> Iterator[Reading]:
        try:
            scan, further = read(ImagesSpec(**spec.model_dump(exclude_defaults=True) | options))
        except (LatentryError, ValueError):  # this choice does not fit the source
            return
        if not further:
            title, sizes = ", ".join(titles), tally(scan.table["split"])
            splits = {split: sizes[split] for split in split_order(sizes)}
            unlabelled = scan.table["label"].null_count
            ignored = [str(i) for i in scan.ignored if i.noun == "image" and not i.option]
            yield Reading(
                title[0].upper() + title[1:], options, splits, scan.labels, unlabelled, ignored
            )
        elif len(titles) < _MAX_DOUBTS:
            reasons[further.reason] = None
            yield from readings(further, titles, options)

    found = readings(doubt, [], {})
    first, told = list(islice(found, 1)), list(reasons)  # the doubts on the way to the likeliest
    return AmbiguousSourceError(str(spec.path), told, [*first, *islice(found, _MAX_READINGS - 1)])


def _flag(key: str, value: Any) -> Iterator[str]:
    if key == "where":
        value = [f"{column}={','.join(values)}" for column, values in value.items()]
    elif key == "rename":
        value = ",".join(f"{old}={new}" for old, new in value.items())
    elif key == "metadata":
        value = value.removeprefix(f"{os.getcwd()}/")
    for item in value if isinstance(value, list) else [value]:
        yield from (f"--{key.replace('_', '-')}", item)


def _merged(spec: ImagesSpec, chosen: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Add options to those chosen. A flag replaces its stored value, so it must repeat that."""
    merged = chosen | options
    if "exclude" in options:
        merged["exclude"] = [*chosen.get("exclude", spec.exclude), *options["exclude"]]
    for key in {"where", "rename"} & options.keys():
        merged[key] = chosen.get(key, getattr(spec, key)) | options[key]
    return merged
