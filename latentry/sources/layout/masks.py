"""Find the masks among a source's images: those that pair with others, and have few values."""

import io
import os
import re
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from latentry.images.decode import Picture, from_pixels, pillow_settings
from latentry.images.sniff import image_format
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import Doubt, Scan
from latentry.sources.fetch import peek
from latentry.sources.layout.paths import PATH_READERS, Level, folders_of
from latentry.sources.listing import Listing
from latentry.sources.names import IMAGE_WORDS, is_plain_split, names_an_annotation, split_word
from latentry.store.layout import Store
from latentry.store.stamps import in_one_thread, scan_changed_files
from latentry.support.arrow_ops import tally, to_numpy
from latentry.support.globs import FIELD, escape
from latentry.support.messages import counted, some

Rows = Any  # a NumPy mask

_REASON = (
    "They look like masks of other images. To encode them too, name their folder or ending in "
    "include, as in --include '*' --include masks."
)
_SAMPLE = 6
_MIN_SHARE = 0.04  # of all images, for a series that is not named like masks
_PARTNERS = 4
_SIDE = 128
_MAX_VALUES = 64
_PLAIN_WORDS = (*(IMAGE_WORDS - {"photo", "photos", "pictures", "original", "raw"}), "data")
_SUFFIX = r"(?P<text>\.\w+)$"
# What the file names of a series may share, as a regular expression and as a glob.
_AFFIXES = {
    r"(?P<text>[-_. ]?[A-Za-z]+(?:[-_ ]?[0-9]{1,4})?\.\w+)$": "*{}",
    _SUFFIX: "*{}",
    r"^(?P<text>[^0-9]+)[0-9]": "{}[0-9]*",
}


class Detail(IntEnum):
    FEW_VALUES = 0
    PLAIN = 1  # grey or flat, as depth maps and soft mattes are
    PHOTO = 2


class Look(NamedTuple):
    detail: int
    width: int
    height: int


class Pair(NamedTuple):
    """What a sampled image and its partner say about the series."""

    is_mask: bool  # if not, it may be one
    partner: int
    size: tuple[int, ...] | None  # if it has few values, one partner and the shape of that
    own_words: set[str]  # those of its path that the partner's lacks


def drop_masks(store: Store, scan: Scan, spec: ImagesSpec, listing: Listing) -> list[Doubt]:
    """Leave out the masks, and return a doubt for each series of images that may be masks.

    Those that the user asks for by name stay, and those in a list of files only get a warning.
    """
    asked = _tokens(FIELD.sub("", " ".join([*spec.include, *spec.pattern, listing.glob, "."])))
    pairing, doubts = _Pairing(store, scan.table, spec, listing), []
    is_mask, is_judged = np.zeros((2, len(scan.table)), bool)
    for glob, series in chain(_by_name(scan.table), _by_folder(scan.table, listing.is_one_file)):
        rows = series & ~is_judged
        if not rows.any() or not (pairs := pairing.sample(rows, ~series & ~is_judged, glob)):
            continue
        if asked & {word for pair in pairs for word in pair.own_words or _tokens(glob + ".")}:
            pass
        elif _are_masks(pairs):
            is_mask |= rows
        elif len(pairs) > 1 or (names_an_annotation(glob) and not re.search("[0-9]", glob)):
            reason = (
                f"{counted(int(rows.sum()), 'image')} in {glob} may be masks. They pair with "
                f"others, such as {scan.table['id'][pairs[0].partner]}."
            )
            doubts.append(Doubt(reason, {f"without {glob}": {"exclude": [glob]}}))
        else:
            continue
        is_judged |= rows
    if not listing.is_list:
        scan.drop(is_mask, "image", _REASON)
    elif len(ids := scan.table["id"].filter(pa.array(is_mask))):
        scan.warn_of(ids.to_pylist(), "looks like a mask")
        scan.warnings.append(
            f"These look like masks, but are listed, so they are encoded: {some(ids, 3)}."
        )
    return doubts


def _are_masks(pairs: list[Pair]) -> bool:
    """Return whether most pairs look like masks, or sizes vary but agree within each pair."""
    sizes = {pair.size for pair in pairs if pair.size}
    return 2 * sum(pair.is_mask for pair in pairs) > len(pairs) or len(sizes) > 2


def _is_worth_a_look(name: str, share: float, count: int, needs_name: bool = False) -> bool:
    is_common = count > 1 and share >= _MIN_SHARE and not needs_name
    return share < 1 and (is_common or names_an_annotation(name))


def _by_name(table: pa.Table) -> Iterator[tuple[str, Rows]]:
    """Yield the images whose names end or start alike, with a glob for them."""
    if table["reader"][0].as_py() not in PATH_READERS:
        return
    names = pc.replace_substring_regex(table["id"], "^.*/", "")
    for regex, glob in _AFFIXES.items():
        affixes = pc.struct_field(pc.extract_regex(names, regex), 0).fill_null("")
        for text, count in Counter(tally(affixes)).most_common(100):
            if not (text and _is_worth_a_look(text, count / len(table), count)):
                continue
            rows = pc.equal(affixes, text)
            if regex == _SUFFIX:  # a.png is in the series only if there is an a.jpg beside it
                stems = pc.replace_substring_regex(table["id"], _SUFFIX, "")
                rows = pc.and_(rows, pc.is_in(stems, stems.filter(pc.invert(rows))))
            yield glob.format(escape(text)), to_numpy(rows)


def _by_folder(table: pa.Table, is_one_file: bool) -> Iterator[tuple[str, Rows]]:
    """Yield the images that are in folders of one name, with a glob for them."""
    folders = folders_of(table, is_one_file)
    positions, places = to_numpy(folders.positions), dict[Level, list[int]]()
    for position, folder in enumerate(folders.distinct):
        for level in dict.fromkeys(folder):
            places.setdefault(level, []).append(position)
    sizes, has_names = np.bincount(positions), table["reader"][0].as_py() in PATH_READERS
    for level, own in places.items():
        needs_name = level.is_shard or not has_names or is_plain_split(level.name)
        count = sizes[own].sum()
        if _is_worth_a_look(level.name, count / len(table), count, needs_name):
            yield escape(level.name + level.suffix), np.isin(positions, own)


class _Pairing:
    """Finds the partners of a few images of a series by their paths, and compares their pixels."""

    def __init__(self, store: Store, table: pa.Table, spec: ImagesSpec, listing: Listing) -> None:
        self._store, self._table, self._spec, self._listing = store, table, spec, listing
        self._look = cache(self._read)

    def sample(self, rows: Rows, outside: Rows, glob: str) -> list[Pair]:
        """Return the pairs of a sample, or nothing unless most are like a mask and its image."""
        members = np.flatnonzero(rows)
        # Neighbours too, or every other row could be taken from a folder where two kinds alternate.
        places = np.linspace(0, len(members) - 2, _SAMPLE // 2).astype(int)
        chosen = np.unique(members.take([places, places + 1], mode="clip")).tolist()
        shared = set.intersection(*(_tokens(self._id(row)) for row in chosen))
        others = pa.table({"id": self._table["id"], "row": np.arange(len(rows))}).filter(outside)
        pairs: list[Pair] = []
        for tried, row in enumerate(chosen):
            if tried - len(pairs) > len(chosen) / 3:
                return []
            id_ = self._id(row)
            partners, by_name = _closest(id_, _tokens(id_) - shared, others), True
            if not partners and names_an_annotation(glob):  # such as one mask for each object
                folder = _tokens(id_[: id_.rfind("/") + 1] + ".") - shared
                partners, by_name = _closest(id_, folder, others), False
            if partners and (look := self._look(row)):
                if look.detail == Detail.PHOTO and not names_an_annotation(glob):
                    return []
                pairs += filter(None, [self._pair(id_, look, partners, by_name)])
        return pairs if len(pairs) >= len(chosen) * 2 / 3 else []

    def _pair(self, id_: str, look: Look, partners: list[int], by_name: bool) -> Pair | None:
        richer = [r for r in partners if (other := self._look(r)) and other.detail > look.detail]
        partner = (richer or partners)[0]
        ours, theirs = _tokens(id_), _tokens(self._id(partner))
        own = {word for word in ours - theirs if word.isalpha() and not split_word(word)}
        is_named = any(map(names_an_annotation, ours - theirs))
        # The partner is simply "the image", as in images/7.jpg, and not one of another class.
        is_plain = all(
            not word.isalpha() or word.lower().endswith(_PLAIN_WORDS) or is_plain_split(word)
            for word in (theirs if by_name else _tokens(os.path.dirname(self._id(partner)) + "/."))
            - ours
        )
        has_few = look.detail == Detail.FEW_VALUES
        is_alike = _has_same_shape(look, self._look(partner))
        distances = [len(ours ^ _tokens(self._id(row))) for row in richer]
        is_one_to_one = bool(richer) and (is_plain or distances.count(distances[0]) == 1)
        fits = has_few and is_one_to_one and is_alike
        if not by_name:
            is_mask = is_likely = is_named and is_plain and has_few and bool(richer)
        elif is_named:
            is_mask = fits or (is_plain and (has_few or bool(richer)))
            is_likely = is_plain or (bool(richer) and has_few + is_one_to_one + is_alike > 1)
        else:
            fits = fits and (is_plain or self._has_size_of(partner, look))
            is_mask, is_likely = fits and is_plain, fits
        return Pair(is_mask, partner, look[1:] if fits else None, own) if is_likely else None

    def _has_size_of(self, row: int, look: Look) -> bool:
        return (other := self._look(row)) is not None and sorted(other[1:]) == sorted(look[1:])

    def _id(self, row: int) -> str:
        return str(self._table["id"][row].as_py())

    def _read(self, number: int) -> Look | None:
        [row], root = self._table.slice(number, 1).to_pylist(), self._listing.root

        def examine(*_: object) -> str:
            try:
                return " ".join(map(str, _look_at(peek(self._store, self._spec, root, row))))
            except Exception:  # a later stage rejects the image, and says why
                return ""

        path = os.fsdecode(row["file"])
        stats, topic = {path: self._listing.files[path]}, f"look of {row['id']}"
        text = scan_changed_files(self._store, root, stats, examine, bool, topic, run=in_one_thread)
        return Look(*map(int, text[path].split())) if text[path] else None


def _tokens(path: str) -> set[str]:
    """Return the words and numbers of a path, without its suffix."""
    return set(re.findall(r"[^\W\d_]+|[0-9]+", re.sub(r"\.\w*$", "", path)))


def _closest(id_: str, needed: set[str], others: pa.Table) -> list[int]:
    """Return the rows whose paths have the `needed` tokens, and differ least from `id_`."""
    for token in sorted(needed, key=lambda token: (-len(token), token)):
        kind = "0-9" if token.isdigit() else r"\pL"
        regex = f"(^|[^{kind}]){token}($|[^{kind}])"
        others = others.filter(pc.match_substring_regex(others["id"], regex))
    ours, found = _tokens(id_), others[:1000].to_pydict().values()
    ranks = [
        (names_an_annotation(" ".join(_tokens(other) - ours)), len(ours ^ _tokens(other)), row)
        for other, row in zip(*found, strict=True)
    ]
    return [row for *_, row in sorted(ranks)[:_PARTNERS]]


@pillow_settings()
def _look_at(picture: Picture) -> Look:
    if isinstance(picture, bytes):
        image: Image.Image = Image.open(io.BytesIO(picture), formats=[str(image_format(picture))])
    else:
        image = from_pixels(picture)
    size = image.size
    image.draft(None, (_SIDE * 4, _SIDE * 4))
    small = image.resize((min(size[0], _SIDE), min(size[1], _SIDE)), Image.Resampling.NEAREST)
    pixels = np.atleast_3d(np.asarray(small.convert("RGB") if small.mode in "1P" else small))
    values = len(np.unique(pixels.reshape(-1, pixels.shape[2]), axis=0))
    is_grey = pixels.shape[2] < 3 or np.ptp(pixels[..., :3], axis=2).max() <= 2
    # Compression and smoothing blur the two values of a binary mask.
    is_dark, is_bright = pixels[..., 0] < 32, (pixels[..., 0] > 223) & (pixels.dtype == np.uint8)
    is_binary = is_grey and is_bright.any() and (is_dark | is_bright).mean() > 0.95
    if is_binary or values <= min(_MAX_VALUES, max(small.width * small.height // 8, 2)):
        return Look(int(Detail.FEW_VALUES), *size)
    is_flat = (pixels[:, 1:] == pixels[:, :-1]).all(2).mean() > 0.7
    return Look(int(Detail.PLAIN if is_grey or is_flat else Detail.PHOTO), *size)


def _has_same_shape(first: Look, second: Look | None) -> bool:
    """Compare aspect ratios, allowing for a photo that is stored on its side."""
    ratios = [max(look[1:]) / min(look[1:]) for look in (first, second) if look]
    return len(ratios) == 2 and abs(ratios[0] / ratios[1] - 1) < 0.02
