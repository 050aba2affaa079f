"""WebDataset's samples: the members of a tar whose names agree up to the first dot."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection

from latentry.errors import SpecError
from latentry.sources.entries import Scan
from latentry.sources.image_files import is_metadata_file
from latentry.sources.names import IMAGE_WORDS, MASK_WORDS, words
from latentry.support.messages import choices


def sidecar_stem(path: str, stems: Collection[str]) -> str:
    """Return the stem that an image shares with its sidecar files.

    WebDataset's key ends at the first dot of the name, but `a.b.jpg` may also go with `a.b.txt`.
    """
    stem = path.rpartition(".")[0]
    return stem if stem in stems else _key_and_field(path)[0]


def keep_one_image_per_sample(
    scan: Scan, sidecar_stems: Collection[str], chosen: str | None, source: object
) -> None:
    """Of `k.jpg` and `k.mask.png`, keep the `chosen` field, or else the one most like a photo."""
    ids = scan.table["id"].to_pylist()
    members = [_key_and_field(id_) for id_ in ids]
    samples: dict[str, list[str]] = {}
    for key, field in members:
        samples.setdefault(key, []).append(field)
    counts = Counter(field for _, field in members)
    if chosen:
        if not (wanted := {f for f in counts if chosen in (f, f.rpartition(".")[0])}):
            raise SpecError(
                f"Unknown field '{chosen}' in {source}. {choices(chosen, counts, 'fields')}"
            )
        extra = [
            field not in wanted and not is_metadata_file(id_)
            for (_, field), id_ in zip(members, ids, strict=True)
        ]
        scan.drop(extra, "image", option="dataset")
        return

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


def _rank(field: str) -> tuple[bool, bool, str]:
    """Return a sort key that puts a sample's photo first and its masks last."""
    name = posixpath.splitext(field)[0]
    is_mask = bool(MASK_WORDS.intersection(words(field)))
    return is_mask, not IMAGE_WORDS.intersection(words(name)), field
