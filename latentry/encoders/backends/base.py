"""What every kind of imported encoder has in common."""

from collections.abc import Sequence

from latentry.errors import SpecError
from latentry.schemas.base import Stored
from latentry.schemas.checkpoint import VitArchitecture
from latentry.schemas.recipe import Preprocess, Recipe
from latentry.store.fs.location import Location, locate

DEFAULT_SIZE = (224, 224)
CPU_BATCH = 8

PICKLE_ADVICE = (
    "is a pickle, which could run code, so it is never loaded. Export the model as safetensors "
    "or ONNX, or load it yourself in a py: encoder."
)


class Description(Stored):
    """What reading some weights told about them."""

    content: str  # a digest of the weights and the computation, whatever file they came in
    recipe: Recipe
    architecture: VitArchitecture | None = None
    entry: str | None = None
    commit: str | None = None


def existing(path: str) -> Location:
    location = locate(path)
    if not (location.is_file() or location.is_dir()):
        raise SpecError(f"The encoder's {location} does not exist. Check the path.")
    return location


def recipe_for_input(shape: Sequence[object], choices: Preprocess, model: object) -> Recipe:
    """For a model whose input has this NHWC shape. A side that is no number is open."""
    sides = [side if isinstance(side, int) and side > 0 else None for side in shape]
    if len(sides) != 4 or sides[3] not in (3, None):
        raise SpecError(
            f"{model} takes inputs of shape {tuple(sides)}, which is no batch of RGB images. "
            "Wrap it in a py: encoder that converts them."
        )
    asked = choices.size or DEFAULT_SIZE
    size = (sides[1] or asked[0], sides[2] or asked[1])
    if choices.size and size != choices.size:
        raise SpecError(
            f"{model} takes images of size {size[0]}x{size[1]}, not {asked[0]}x{asked[1]}. "
            "Leave size out."
        )
    return Recipe(size=size).with_choices(choices)
