"""What the words in the name of a folder, a shard or an array mean."""

import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache

from latentry.schemas.base import snake_case
from latentry.support.digests import digest_bytes
from latentry.support.ordering import natural_order

_SPLIT_NAMES = ("train", "val", "valid", "validation", "test")
IMAGE_WORDS = frozenset({
    "image", "images", "img", "imgs", "jpg", "jpeg", "jpegs", "png", "photo", "photos", "pics",
    "pictures", "rgb", "input", "inputs", "frames", "raw", "original",
})  # fmt: skip
PART_WORDS = frozenset({"part", "batch", "shard", "chunk"})

_SPLITS = {
    **{name: name for name in (*_SPLIT_NAMES, "dev", "eval", "trainval")},
    "training": "train",
    "testing": "test",
    "validate": "val",
    "validating": "val",
    "development": "dev",
    "evaluation": "eval",
    "trn": "train",
    "tst": "test",
}
_FOR_TRAINING = {"extra", "unlabeled", "unlabelled"}
# These are splits only beside one of the above.
_MINOR_SPLITS = frozenset({
    "extra", "unlabeled", "unlabelled", "query", "gallery", "pred", "predict", "prediction",
    "predictions", "inference", "holdout",
})  # fmt: skip
_FILLER = IMAGE_WORDS | PART_WORDS | {"data", "dataset", "set", "split", "files", "folder", "v"}
_ALSO_CLASSES = PART_WORDS | {
    "photo", "photos", "pics", "pictures", "raw", "original", "rgb", "input", "inputs", "frames",
    "jpg", "png", "set", "split", "files", "folder", "v",
}  # fmt: skip
_ANNOTATION = r"\w*mask\w*|(?:label|annot|segment|trimap|matte|depth|dispar)\w*|\w*truth|segs?|gt"
_GLUED = re.compile(rf"\b({'|'.join(_SPLITS)})({'|'.join(_FILLER)}|list|{_ANNOTATION})\b")
_SHARD_NUMBER = re.compile(r"[-_.][0-9]+-of\b.*")


@lru_cache(maxsize=1 << 16)
def words(name: str) -> tuple[str, ...]:
    """Split a name into lower-case words without digits: `TrainSet2` and `trainset` alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\W\d_]+", " ", name)
    return tuple(_GLUED.sub(r"\1 \2", spaced.lower()).split())


def split_word(name: str) -> str | None:
    """Return the last split that a name mentions, in its usual spelling."""
    return next((_SPLITS[word] for word in reversed(words(name)) if word in _SPLITS), None)


def is_held_out(split: str) -> bool:
    """Return whether a split is for evaluation: any that is not named for training."""
    return split_word(split) not in ("train", "trainval") and not _FOR_TRAINING & {*words(split)}


def split_order(splits: Collection[str]) -> list[str]:
    """Return the split names in natural order, with train first."""
    return sorted(natural_order(splits), key=lambda split: split != "train")


def qualifiers(name: str) -> tuple[str, ...]:
    """Return the words that are neither a split nor filler: `ood` for `test_ood_images`."""
    return tuple(word for word in words(name) if word not in _SPLITS and word not in _FILLER)


def shard_qualifiers(name: str) -> tuple[str, ...]:
    """Like `qualifiers`, but without pieces that have a digit, which are numbers or hashes."""
    pieces = re.split(r"[\W_]+", _SHARD_NUMBER.sub("", name))
    return qualifiers(" ".join(filter(str.isalpha, pieces)))


def is_plain_split(name: str) -> bool:
    """Return whether a name says one split and nothing else, unlike `bullet_train`."""
    return sum(word in _SPLITS for word in words(name)) == 1 and not qualifiers(name)


def is_minor_split(name: str) -> bool:
    return bool(_MINOR_SPLITS.intersection(words(name)) or _SHARD_NUMBER.search(name))


def is_filler(name: str) -> bool:
    """Return whether a folder's name says nothing about its images, like `JPEGImages`."""
    return bool(_FILLER.intersection(words(name))) and all(len(w) == 1 for w in qualifiers(name))


def is_generic(name: str) -> bool:
    """Like `is_filler`, without the names that a class may have, such as `photo` or `original`."""
    return is_filler(name) and not _ALSO_CLASSES.intersection(words(name))


def names_an_annotation(name: str) -> bool:
    return any(re.fullmatch(_ANNOTATION, word) for word in words(name))


def folder_splits(names: Collection[str]) -> dict[str, str]:
    """Name the split of each folder. `Training` is `train`, but `test_a` and `test_b` stay apart.

    Beside a folder that is spelt exactly as a split, all folders keep their own names.
    """
    kept = {name: _valid(name) for name in names}
    counts = Counter(kept.values())
    for name, split in kept.items():
        if counts[split] > 1 and not name.isascii():  # split names are ASCII, so these would merge
            kept[name] = f"{split}_{digest_bytes(name.encode())[:6]}"
    if any(name.lower() in _SPLIT_NAMES for name in names):
        return kept
    spellings: dict[str | None, set[str]] = {}
    for name in names:
        spellings.setdefault(split_word(name), set()).add(name.lower())
    short = {n: word for n in names if (word := split_word(n)) and len(spellings[word]) == 1}
    has_one = {name for name in short if sum(word in _SPLITS for word in words(name)) == 1}
    return {name: short[name] if name in has_one else kept[name] for name in names}


def shard_splits(names: Collection[str]) -> dict[str, str]:
    """Name the split of each shard or array, whatever its number and its dataset's name.

    `test_ood` stays apart from `test`. But `test_cats` and `test_dogs` are one split if there is a
    `train_cats` and a `train_dogs` too.
    """
    own = {name: shard_qualifiers(name) for name in names}
    kinds: dict[str | None, set[tuple[str, ...]]] = {}
    common = set.intersection(*map(set, own.values())) if own else set()
    for name in names:
        own[name] = tuple(word for word in own[name] if word not in common)
        kinds.setdefault(split_word(name), set()).add(own[name])
    in_train = {word for kind in kinds.get("train", ()) for word in kind}

    def split_of(name: str) -> str:
        if not (word := split_word(name)):
            return _valid("_".join(own[name]) or _SHARD_NUMBER.sub("", name))
        shared = set() if () in kinds[word] else in_train
        distinct = {tuple(w for w in kind if w not in shared) for kind in kinds[word]}
        suffix = [w for w in own[name] if w not in shared] if len(distinct) > 1 else []
        return _valid("_".join([word, *suffix]))

    return {name: split_of(name) for name in names}


def _valid(name: str) -> str:
    return "all_images" if name.lower() == "all" else snake_case(name)  # TFDS reserves "all"
