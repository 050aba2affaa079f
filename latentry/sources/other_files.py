"""Sort the files that are not images, by whether they may say something about the images."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from latentry.sources.entries import Ignored, Scan, path_id
from latentry.sources.image_files import is_metadata_file, suffix
from latentry.sources.names import is_plain_split, split_word
from latentry.sources.unsupported import BY_NOUN

STYLEGAN_TABLE = "dataset.json"
OTHER_FILE = "other file"  # the noun for those that need no warning
TABLE_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv", ".jsonl", ".ndjson")

_DATA_SUFFIXES = (
    *TABLE_SUFFIXES,
    *(".json", ".parquet", ".xml", ".mat", ".npy", ".npz", ".pkl", ".xls", ".xlsx", ".ods"),
)
_ANNOTATION_SUFFIXES = (*_DATA_SUFFIXES, ".cls", ".caption", ".yaml", ".yml", ".names")
_BOILERPLATE = re.compile(
    r"(?i)(^|[/_ .-])(read_?me|licen[cs]e|copying|copyright|citation|notice|changelog|requirements)"
    r"[^/]*$"
)
_MAX_DOCUMENTS = 200
_MAX_NAMED = 20


def stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def is_boilerplate(path: str) -> bool:
    return bool(_BOILERPLATE.search(path))


def describes_many(path: str) -> bool:
    """Return whether a file is named like a table of all images, not like one image's sidecar."""
    return posixpath.basename(path) == STYLEGAN_TABLE or is_plain_split(stem(path))


def likely_documents(paths: Iterable[str], ids: Collection[str]) -> list[str]:
    """Return the files that may be tables or lists of these images."""
    found = [p for p in paths if suffix(p) in _DATA_SUFFIXES and not is_boilerplate(p)]
    stems = set(map(stem, ids)) if found else set()
    tables = [path for path in found if is_metadata_file(path)]
    others = [
        p for p in found if describes_many(p) or not (stem(p) in stems or is_metadata_file(p))
    ]
    others.sort(key=lambda p: (not describes_many(p), not split_word(stem(p)), p.count("/"), p))
    return sorted(tables) + others[:_MAX_DOCUMENTS]


def ignore_files(scan: Scan, kinds: Mapping[str, str]) -> None:
    """Record files that are not read, by the noun of their unsupported format if they have one."""
    annotations = []
    for path, kind in kinds.items():
        if kind in BY_NOUN:
            scan.ignore(kind, [path], BY_NOUN[kind].advice)
        elif suffix(path) in (".tar", ".zip"):
            scan.ignore("archive", [path], "Archives inside an archive must be unpacked.")
        elif is_boilerplate(path):
            continue
        elif suffix(path) in _ANNOTATION_SUFFIXES:
            annotations.append(path_id(path))
        else:
            scan.ignore(OTHER_FILE, [path])
    reason = "Labels, splits or captions may be there. To join a table, set metadata (--metadata)."
    scan.add_ignored(Ignored("data file", len(annotations), _summarised(annotations), reason))


def _summarised(paths: list[str]) -> list[str]:
    """Name each file, except that those of a folder with many alike are named by a glob."""
    globs = [posixpath.join(posixpath.dirname(path), f"*{suffix(path)}") for path in paths]
    sizes = Counter(globs)
    names = (glob if sizes[glob] > 8 else path for path, glob in zip(paths, globs, strict=True))
    return sorted(set(names), key=lambda name: ("*" in name, name))[:_MAX_NAMED]
