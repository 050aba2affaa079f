"""A user's decisions about images, as the file that `review` names has them."""

from collections.abc import Mapping
from typing import Literal

from latentry.schemas.base import LenientModel

Action = Literal["keep", "drop", "relabel"]
Decision = dict[str, str]  # a row of the file, with any columns that the user has added

COLUMNS = ("id", "action", "label", "image", "copy_of")

_DONE = {"keep": "kept", "drop": "dropped", "relabel": "relabelled"}


class Review(LenientModel):
    """The decisions that an index was made with."""

    rows: tuple[Decision, ...]
    applied: dict[str, int]  # how many found their image, by action


def describe_decisions(applied: Mapping[str, int]) -> str:
    return ", ".join(f"{applied[key]:,} {done}" for key, done in _DONE.items() if applied.get(key))
