"""Refuse a model whose files have trained tensors that its output should use, but would not."""

from collections.abc import Collection

from latentry.encoders.huggingface.repository import Settings
from latentry.errors import SpecError
from latentry.support.messages import some

_HEADS = ("classifier.", "head.", "decoder.", "pooler.")


def check_unused(
    unused: Collection[str], backbone: Collection[str], config: Settings, is_part: bool = False
) -> None:
    """Raise unless the unused tensors belong to a task's head. `backbone` has its parts' names.

    Any other tensor outside the backbone may be a projection, unless only a part is wanted.
    """
    saved_as = str((config.get("architectures") or [""])[0])
    classifier = config.get("pretrained_cfg", {}).get("classifier") or ()
    heads = (*_HEADS, *([classifier] if isinstance(classifier, str) else classifier))
    others = sorted(name for name in unused if not name.startswith(heads))
    inside = [name for name in others if name.partition(".")[0] in backbone]
    has_task = "For" in saved_as or is_part  # as in ViTForImageClassification
    if dropped := inside if has_task or inside else others:
        advice = (
            "" if inside else " For a hidden state that comes before them, set layer (--layer)."
        )
        raise SpecError(
            f"The model's files have trained weights that would be dropped: {some(dropped, 3)}. "
            f"Load it yourself, and pass it to latentry.encode or a py: encoder.{advice}"
        )
