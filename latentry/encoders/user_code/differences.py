"""Name the values in which the user's encoder differs from its previous checkpoint."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from latentry.encoders.user_code.snapshot import Node
from latentry.errors import DamagedError
from latentry.schemas.base import Stored
from latentry.schemas.checkpoint import Checkpoint
from latentry.store.checkpoints import Checkpoints
from latentry.store.documents import parse_stored
from latentry.support.digests import digest_values
from latentry.support.messages import some

STATE_FILE = "state.json"

_MAX_VALUES = 1000
_UNNAMED = ("0", "state", "wraps")  # snapshot keys that are not names in the user's code
_CODE = "<code>"


class EncoderState(Stored):
    """Short digests of what an encoder holds, by dotted name, and of its weights files."""

    document_kind = "encoder_state"

    values: dict[str, str]


def named_values(root: Node) -> dict[str, str]:
    """Digest the globals, attributes and functions that are nearest to the encoder."""
    values, queue = dict[str, str](), deque([("", root)])
    while queue and len(values) < _MAX_VALUES:
        path, node = queue.popleft()
        if "<defaults>" in node.children:  # a function, whose label is its code
            values[f"{path}.{_CODE}"] = digest_values(
                node.label, node.children["<defaults>"].digest
            )[:8]
        for key, child in node.children.items():
            if key in _UNNAMED and (key != "0" or node is root):
                queue.append((path, child))
            elif key.isidentifier() and not key.startswith("_"):
                values[f"{path}.{key}"] = child.digest[:8]
                queue.append((f"{path}.{key}", child))
    return values


def describe_differences(checkpoints: Checkpoints[Checkpoint], values: Mapping[str, str]) -> str:
    """Return a sentence on what differs from the newest checkpoint, or nothing if unknown."""
    if not checkpoints.versions() or STATE_FILE not in (last := checkpoints.get(None)).files:
        return ""
    with suppress(DamagedError):
        old = parse_stored(EncoderState, checkpoints.read(last, STATE_FILE), STATE_FILE).values
        changed = [path for path in values if old.get(path) != values[path]]
        innermost = [p for p in changed if not any(other.startswith(f"{p}.") for other in changed)]
        if innermost:
            return f"The encoder differs from {last.ref} in {some(list(map(_name, innermost)))}."
    return ""


def _name(path: str) -> str:
    if path.endswith(_CODE):
        return f"the code of {owner}" if (owner := path[1 : -len(_CODE) - 1]) else "its code"
    return path.removeprefix(".")
