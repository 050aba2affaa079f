"""Files on a disk or in an object store, behind one interface."""

import os
import re
from pathlib import Path

from latentry.errors import SpecError
from latentry.store.fs.disk import Disk
from latentry.store.fs.location import Location, Stat, file_digest, matching

__all__ = ["Disk", "Location", "Stat", "file_digest", "is_url", "locate", "matching", "user_cache"]

_AZURE = r"(abfss?|adl|az|wasbs?)://"


def locate(path: str | os.PathLike[str], relative_to: Path | None = None) -> Location:
    """Return the `Remote` or the `Hub` for a URL, or the `Disk` for a local path."""
    text = os.fspath(path)
    if is_url(text):
        from latentry.store.fs.remote import Remote

        if re.match(_AZURE, text):  # adlfs answers listings in other forms than `Remote` reads
            raise SpecError(
                "Azure URLs are not supported. Mount the container, and pass its folder."
            )
        if re.match(r"[^/]*://[^/]*@", text) or re.search(r"[?&][\w-]+=", text):
            raise SpecError(
                "A URL must not contain credentials, because it is stored in the lineage. Set "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use a profile."
            )
        if text.startswith("hf://"):
            from latentry.store.fs.hub import Hub

            return Hub.at(text.rstrip("/"))
        return Remote(text.rstrip("/"))
    expanded = os.path.expanduser(text.removeprefix("file://"))
    return Disk(Path(os.path.abspath(os.path.join(relative_to or "", expanded))).as_posix())


def is_url(path: str) -> bool:
    return "://" in path and not path.startswith("file://")


def user_cache() -> Path:
    """Return the user's cache folder, for local files that a remote store cannot hold."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "latentry")
