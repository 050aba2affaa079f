"""Keep an encoder at the hub commit that it was first fetched at."""

from collections.abc import Callable

from latentry.schemas.base import Stored
from latentry.schemas.project import HuggingFaceSpec
from latentry.store.layout import Store
from latentry.support.digests import digest_values


class Pin(Stored):
    """A commit that a repository's revision has resolved to. The file's name says the same."""

    document_kind = "pin"

    repo: str
    revision: str | None
    commit: str


def pinned_commit(
    store: Store, name: str, spec: HuggingFaceSpec, ask_hub: Callable[[], str]
) -> str:
    """Return the commit to use. Only a new `revision` or a new encoder `version` asks the hub."""
    checkpoints, folder = store.checkpoints(name), store.pins / name
    prefix, files = f"{digest_values(spec.repo, spec.revision)}-", folder.names()
    pins = [f.removeprefix(prefix).removesuffix(".json") for f in files if f.startswith(prefix)]
    imported = [
        checkpoint.commit
        for checkpoint in checkpoints.newest_first()
        if checkpoint.origin == f"hf:{spec.repo}" and spec.version in (None, checkpoint.version)
    ]
    if files or spec.revision:  # without either, the checkpoints are the only record
        imported = [commit for commit in imported if commit in pins]
    known = [*imported, *pins] if spec.version in (None, *checkpoints.versions()) else []
    if (commit := next(filter(None, known), None) or ask_hub()) not in pins:
        pin = Pin(repo=spec.repo, revision=spec.revision, commit=commit)
        (folder / f"{prefix}{commit}.json").write(pin.model_dump_json().encode())
    return commit
