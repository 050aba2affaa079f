"""WebDataset's samples: the members of a tar whose names agree up to the first dot."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection

from latentry.errors import SpecError
from latentry.sources.entries import Scan
from latentry.sources.image_files import suffix
from latentry.sources.names import IMAGE_WORDS, names_an_annotation, words
from latentry.support.messages import choices


def sidecars_of(ids: list[str], paths: Collection[str], are_named: bool) -> list[dict[str, str]]:
    """Return each image's sidecar files, by field: `.txt`, or `output.cls` if fields `are_named`.

    WebDataset's key ends at the first dot of the name, but `a.b.jpg` may also go with `a.b.txt`.
    """
    if not paths:
        return [{}] * len(ids)
    stems, images = {id_.rpartition(".")[0] for id_ in ids}, Counter(map(_key, ids))
    by_stem: dict[str, dict[str, str]] = {}
    for path in paths:
        stem, (key, field) = path.rpartition(".")[0], _key_and_field(path)
        if are_named and stem not in stems and stem != key and images[key] == 1:
            by_stem.setdefault(key, {})[field] = path
        else:
            by_stem.setdefault(stem, {})[suffix(path)] = path
    return [by_stem.get(_key(id_), {}) | by_stem.get(id_.rpartition(".")[0], {}) for id_ in ids]


def main_field(sample: dict[str, str], name: str, endings: tuple[str, ...]) -> str | None:
    """Return the sidecar file of one kind that has no name, or this name, or else the only one."""
    for field in (*endings, *(name + ending for ending in endings)):
        if field in sample:
            return sample[field]
    paths = [path for path in sample.values() if suffix(path) in endings]
    return paths[0] if len(paths) == 1 else None


def keep_one_image_per_sample(
    scan: Scan, sidecars: Collection[str], chosen: str | None, source: object
) -> None:
    """Of `k.jpg` and `k.mask.png`, keep the `chosen` field, or else the one most like a photo."""
    members = [_key_and_field(id_) for id_ in scan.table["id"].to_pylist()]
    samples: dict[str, list[str]] = {}
    for key, field in members:
        samples.setdefault(key, []).append(field)
    counts = Counter(field for _, field in members)
    if chosen:
        if not (wanted := {f for f in counts if chosen in (f, f.rpartition(".")[0])}):
            raise SpecError(
                f"Unknown field '{chosen}' in {source}. {choices(chosen, counts, 'fields')}"
            )
        scan.drop([field not in wanted for _, field in members], "image", option="dataset")
        return
    sidecar_stems = {path.rpartition(".")[0] for path in sidecars}

    def is_sample(key: str, fields: list[str]) -> bool:
        """Return whether the files are one sample, unlike the photos cat.1.jpg and cat.2.jpg."""
        recur = all(counts[field] > len(samples) / 2 for field in fields)
        are_named = not any(re.search(r"(^|\.)[0-9]+\.", field) for field in fields)
        return key in sidecar_stems or (recur and are_named and len(samples) > 1)

    main = {
        key: min(fields, key=_rank)
        for key, fields in samples.items()
        if len(fields) > 1 and is_sample(key, fields)
    }
    reason = (
        "They are further images of a sample. Choose which one to encode with dataset (--dataset)."
    )
    scan.drop([main.get(key, field) != field for key, field in members], "image", reason)


def _key_and_field(path: str) -> tuple[str, str]:
    dot = path.find(".", path.rfind("/") + 1)
    return (path, "") if dot < 0 else (path[:dot], path[dot + 1 :])


def _key(path: str) -> str:
    return _key_and_field(path)[0]


def _rank(field: str) -> tuple[bool, bool, bool, str]:
    """Return a sort key that puts a sample's photo first and its masks last."""
    name, is_lossless = posixpath.splitext(field)[0], not field.lower().endswith(("jpg", "jpeg"))
    return names_an_annotation(name), IMAGE_WORDS.isdisjoint(words(name)), is_lossless, field
