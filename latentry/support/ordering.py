"""Sort names as people expect."""

import re
from collections.abc import Iterable


def natural_order(names: Iterable[str]) -> list[str]:
    """Sort names with their numbers compared by value, so that `10` comes after `2`."""

    def key(name: str) -> tuple[list[object], str]:
        pieces = re.split(r"([0-9]{1,18})", name)
        return [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], name

    return sorted(names, key=key)
