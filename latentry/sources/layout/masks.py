"""Find the masks and other annotations among a source's images, which are not photos to encode."""

import posixpath
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import Scan
from latentry.sources.layout.paths import (
    PATH_READERS,
    Folder,
    Folders,
    Tree,
    folder_path,
    folders_of,
    tree_of,
)
from latentry.sources.listing import Listing
from latentry.sources.names import (
    IMAGE_WORDS,
    MASK_WORDS,
    is_filler,
    is_minor_split,
    qualifiers,
    split_word,
    words,
)
from latentry.support.globs import FIELD
from latentry.support.messages import some

_REASON = "They look like masks or annotations. To encode them, name them in include."
_ONLY_WITH_OTHERS = {"ground", "class", "object", "fine", "coarse", "map", "maps", "st", "nd"}


def drop_masks(scan: Scan, spec: ImagesSpec, listing: Listing) -> None:
    """Leave out folders of masks, and files such as `a_mask.png` beside `a.png`.

    Those that the user asks for by name stay, and those in a list of files only get a warning.
    """
    asked = words(FIELD.sub("", " ".join([*spec.include, *spec.pattern, listing.glob])))
    mask_words = MASK_WORDS.difference(asked)
    if not pc.any(
        pc.match_substring_regex(scan.table["id"], "(?i)" + "|".join(mask_words))
    ).as_py():
        return
    folders = folders_of(scan.table, listing.is_one_file)
    masks = set(_mask_folders(tree_of(folders.distinct), (), set(folders.distinct), mask_words))
    in_masks = [any(f[: n + 1] in masks for n in range(len(f))) for f in folders.distinct]
    scan.warnings += _lookalike_warning(scan, folders, in_masks, mask_words)
    is_mask = folders.per_row(in_masks, pa.bool_())
    if pc.any(pc.is_in(scan.table["reader"], pa.array(PATH_READERS))).as_py():
        is_mask = pc.or_(is_mask, _mask_files(scan.table["id"], mask_words))
    if not listing.is_list:
        scan.drop(is_mask, "image", _REASON)
    elif len(ids := scan.table["id"].filter(is_mask)):
        scan.warn_of(ids.to_pylist(), "looks like a mask")
        scan.warnings.append(
            f"These look like masks, but are listed, so they are encoded: {some(ids, 3)}."
        )


def _mask_files(ids: Any, mask_words: frozenset[str]) -> Any:
    """Return which files are named like another, but with a word such as `mask` at the end."""
    ending = rf"(?i)(^|[-_. /])({'|'.join(sorted(mask_words))})[-_ ]?[0-9]*\.[a-z]+$"
    is_named = pc.match_substring_regex(ids, ending)
    if not pc.any(is_named).as_py():
        return is_named
    bases = pc.replace_substring_regex(ids, ending, "")
    stems = pc.replace_substring_regex(ids.filter(pc.invert(is_named)), r"\.[^./]*$", "")
    # 7_mask beside 7_sat, or 7/mask beside 7/image, counts only if most images have such a pair.
    shortened = pc.replace_substring_regex(stems, "[-_. /][A-Za-z]+$", "")
    loosely = pc.and_(is_named, pc.is_in(bases, shortened))
    is_rule = pc.sum(loosely).as_py() >= max(len(stems) / 2, 2)
    exactly = pc.and_(is_named, pc.is_in(bases, stems))
    return pc.or_(exactly, loosely) if is_rule else exactly


def _mask_folders(
    tree: Tree, parent: Folder, with_images: set[Folder], mask_words: frozenset[str]
) -> Iterator[Folder]:
    """Yield the folders that are named like masks and lie beside photos, not beside classes."""
    names = {level: set(words(level.name)) for level in tree}
    # In seg_train and seg_test, the word is part of the dataset's name.
    telling = mask_words - set.intersection(*names.values()) if len(tree) > 1 else mask_words
    others = [level.name for level in tree if not telling & names[level]]
    # A folder called images outweighs one with an unknown name.
    weight = sum(_holds_photos(name) * (2 + ("images" in words(name))) for name in others)
    is_beside_files = not others and parent in with_images
    for level, below in tree.items():
        is_plain = set(qualifiers(level.name)) <= MASK_WORDS | _ONLY_WITH_OTHERS
        if telling & names[level] and (weight > len(others) or (is_plain and is_beside_files)):
            yield (*parent, level)
        else:
            yield from _mask_folders(below, (*parent, level), with_images, mask_words)


def _holds_photos(name: str) -> bool:
    is_split = split_word(name) or is_minor_split(name)
    return bool(is_split or is_filler(name) or IMAGE_WORDS.intersection(words(name)))


def _lookalike_warning(
    scan: Scan, folders: Folders, is_mask: list[bool], mask_words: frozenset[str]
) -> list[str]:
    """Warn of folders that stay, but are named like masks and repeat other images' names."""
    suspects = [
        not dropped and any(mask_words.intersection(words(level.name)) for level in folder[-2:])
        for folder, dropped in zip(folders.distinct, is_mask, strict=True)
    ]
    if not any(suspects):
        return []
    stems: dict[int, set[str]] = {}
    for position, id_ in zip(
        folders.positions.to_pylist(), scan.table["id"].to_pylist(), strict=True
    ):
        stems.setdefault(position, set()).add(posixpath.basename(id_).partition(".")[0])
    photos = {frozenset(names) for n, names in stems.items() if not (suspects[n] or is_mask[n])}
    paired = [n for n, names in stems.items() if suspects[n] and frozenset(names) in photos]
    if not paired:
        return []
    listed = some(sorted(folder_path(folders.distinct[n]) for n in paired), 3)
    return [
        f"The images in {listed} have the same names as those of another folder. "
        "If they are masks, leave them out with exclude (--exclude)."
    ]
