"""Find the image that each annotation is about."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from latentry.errors import SpecError
from latentry.sources.metadata.keys import check_one_to_one, clean_key, match_keys
from latentry.sources.names import is_plain_split, split_word
from latentry.sources.other_files import stem
from latentry.store.fs import Location
from latentry.support.globs import nfc
from latentry.support.messages import some

# Folders with these names are skipped when an annotation's path is compared with an image's.
_OF_ONE_KIND = re.compile(r"(?i)(jpe?g|png)?(images?|imgs?)|labels?|annotations?|xmls?")


class Images:
    """The images of a source, by their positions in its scan."""

    def __init__(self, root: Location, ids: Sequence[str]) -> None:
        self._folder, self._paths = clean_key(root), list(map(nfc, ids))
        self._name = posixpath.basename(posixpath.dirname(_place(f"{self._folder}/x")))
        self._places: dict[str, list[int]] = defaultdict(list)
        for number, path in enumerate(self._paths):
            self._places[_place(f"{self._folder}/{path}")].append(number)

    def of_sidecars(self, root: Location, paths: Sequence[str]) -> list[int | None]:
        """Return the image of each file that is named after one, as YOLO's and VOC's are."""
        stems = [posixpath.splitext(clean_key(path))[0] for path in paths]
        by_stem: dict[str, list[int]] = defaultdict(list)
        for place, numbers in self._places.items():
            by_stem[posixpath.splitext(place)[0]] += numbers
        beside = [by_stem.get(_place(f"{clean_key(root)}/{each}"), []) for each in stems]
        if any(beside):
            return list(map(self._only, beside, paths))
        return self._by_ending(list(map(_place, stems)), range(len(self._paths)), root)

    def named_in(self, file: Location, names: Sequence[str], is_alone: bool) -> list[int | None]:
        """Return the image for each name in one file, such as COCO's."""
        keys, folder = list(map(clean_key, names)), clean_key(file.parent)
        beside = [self._places.get(_place(f"{folder}/{key}"), []) for key in keys]
        if any(beside):
            return list(map(self._only, beside, keys))
        # The splits of a set may each number their images from 1.
        split = named_split(file) or ""
        numbers = [n for n in range(len(self._paths)) if self._split(n)[:3] in ("", split[:3])]
        if not split or split == "trainval" or (is_alone and not numbers):
            numbers = list(range(len(self._paths)))
        return self._by_ending(keys, numbers, file)

    def _split(self, number: int) -> str:
        folders = [self._name, *self._paths[number].split("/")[:-1]]
        return next((str(split_word(name)) for name in folders[::-1] if is_plain_split(name)), "")

    def _by_ending(
        self, keys: list[str], numbers: Sequence[int], source: object
    ) -> list[int | None]:
        paths = [self._paths[number] for number in numbers]
        matches = match_keys(distinct := list(dict.fromkeys(keys)), paths, self._folder)
        check_one_to_one(distinct, matches, paths, source)
        found = dict(zip(matches, numbers, strict=True))
        return list(map(found.get, keys))

    def _only(self, numbers: list[int], annotation: str) -> int | None:
        if len(numbers) > 1:
            names = some([self._paths[number] for number in numbers])
            raise SpecError(
                f"The boxes of {annotation} could be those of {names}. Exclude the others."
            )
        return next(iter(numbers), None)


def named_split(file: Location) -> str | None:
    """Return the split in a name such as instances_val2017.json."""
    return split_word(stem(file.name))


def _place(path: str) -> str:
    *folders, name = posixpath.normpath(path).split("/")
    return "/".join([*(each for each in folders if not _OF_ONE_KIND.fullmatch(each)), name])
