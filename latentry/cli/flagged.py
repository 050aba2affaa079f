"""`latentry flagged`: print the ids that validation found fault with."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from latentry.cli.options import AsJson, ProjectFile, Ref, StoreUrl, option, optional, store_opener
from latentry.cli.terminal import print_result
from latentry.errors import SpecError
from latentry.support.messages import counted, format_table, some
from latentry.support.progress import log

if TYPE_CHECKING:
    from latentry.schemas.report import Flag, Suggestion
    from latentry.store.layout import Store

Lists = Mapping[str, tuple["Flag", ...]]


def flagged(
    ref: Ref,
    finding: list[str] | None = optional(
        "Only this finding or check, or rejected, or warnings. Repeat for several.", "NAME"
    ),
    reasons: Annotated[
        bool, option("Print a table of every listed id, with its reason.", None, "--reasons")
    ] = False,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Print the ids that are safe to drop unseen, one a line, for --exclude-ids.

    They are the broken images and the surplus copies. One image of each group stays, and of a leak
    the training copy goes. For the other findings, use latentry review. If REF has no version and
    the set's last run was blocked, the ids are that run's.
    """
    from latentry.store.references import find_report

    open_store, names = store_opener(store, project), finding or []
    lists: Lists
    suggestions: dict[str, Suggestion] = {}
    if rejected := stopping_rejections(ref, open_store, project):
        if set(names) - {"rejected"}:
            raise SpecError(
                f"The last run of {ref} stopped at its rejected images, so it has no other list. "
                f"Leave out --finding, or name a release: {ref}@X.Y.Z."
            )
        lists, ids = {"rejected": rejected}, [flag.ids[0] for flag in rejected]
    else:
        report = find_report(ref, open_store)[0]
        lists, ids = report.lists, report.flagged(*names)
        suggestions = report.suggestions()
        if report.settings.limit and report.sampled < report.counts.images - report.counts.rejected:
            log.warning(f"Only {report.sampled:,} rows were audited, because sample is set.")
    lists = {name: flags for name, flags in lists.items() if name in names or not names}
    if reasons or as_json:
        _print_reasons(lists, set(ids), suggestions, as_json)
    else:
        _print_ids(ids)
        log.info(_summary(lists, set(ids), are_named=bool(names)))


def stopping_rejections(
    name: str, open_store: Callable[[], "Store"], project: Path | None
) -> tuple["Flag", ...]:
    """Return the rejected images of a set whose last run ended with them, before any report."""
    from latentry.schemas.manifests import Rejections
    from latentry.schemas.report import rejection_flags
    from latentry.store.outputs import find_manifest
    from latentry.store.references import is_path

    if is_path(name):
        return ()
    store = open_store()
    if not any(store.rejections(images).is_file() for images in store.outputs.names()):
        return ()
    from latentry.project.loading import load_project

    spec = load_project(project, store.root.url).latents.get(name)
    stopped = spec and find_manifest(store.rejections(spec.images), Rejections)
    return rejection_flags(stopped.rejected) if stopped else ()


def _print_ids(ids: list[str]) -> None:
    """Print ids exactly, in UTF-8, unless a terminal would act on their control characters."""
    if broken := [id_ for id_ in ids if "\n" in id_ or "\r" in id_]:
        log.warning(
            f"Left out ids with a line break, so rename them: {some([*map(repr, broken)])}."
        )
    lines = sorted(set(ids) - set(broken))
    if sys.stdout.isatty() and lines:
        print_result(False, None, lines)
    else:
        sys.stdout.buffer.write("".join(f"{id_}\n" for id_ in lines).encode())
        sys.stdout.buffer.flush()


def _print_reasons(
    lists: Lists, dropped: set[str], suggestions: Mapping[str, "Suggestion"], as_json: bool
) -> None:
    def action(id_: str) -> str:
        return "drop" if id_ in dropped else getattr(suggestions.get(id_), "verdict", "review")

    entries = [
        {"id": id_, "finding": name, "group": group, "drop": id_ in dropped, "reason": flag.note}
        | {"action": action(id_), "label": flag.label, "confidence": flag.confidence}
        for name, flags in lists.items()
        for group, flag in enumerate(flags, 1)
        for id_ in flag.ids
    ]
    keys = ["finding", "group", "action", "id", "reason"]
    rows = ([str(entry[key]) for key in keys] for entry in entries)
    table = format_table([key.upper() for key in keys], rows) if entries else "Nothing is listed."
    print_result(as_json, entries, table)


def _summary(lists: Lists, printed: set[str], are_named: bool) -> str:
    """Say which lists the ids come from, and which other lists there are."""
    used, unused = [], []
    for name, flags in lists.items():
        ids = {id_ for flag in flags for id_ in flag.drop or flag.ids}
        if (are_named or flags[0].drop) and (count := len(ids & printed)):
            used.append(f"{count:,} in {name}")
        if left := len(ids - printed) * (not are_named):
            unused.append(f"{left:,} in {name}")
    summary = (
        f"{counted(len(printed), 'id')}, of which {', '.join(used)}."
        if used
        else "Nothing to drop."
    )
    return summary + (f" For latentry review: {', '.join(unused)}." if unused else "")
