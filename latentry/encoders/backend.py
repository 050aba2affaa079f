"""The `Backend` protocol: everything that Latentry needs to know about one kind of encoder."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from latentry.encoders.batching import LoadedModel
from latentry.errors import SpecError
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.features import Tensor
from latentry.schemas.project import ChannelAxis, EncoderSpec, FunctionSpec
from latentry.store.fs import Location
from latentry.store.layout import Store
from latentry.support.messages import choices

DEFAULT_SIZE = (224, 224)
TAKES_TENSORS = "takes_tensors"  # in the settings of a checkpoint that is a PyTorch module


@dataclass(frozen=True)
class NewCheckpoint:
    """Weights that are not in the store yet."""

    draft: Checkpoint
    version: str | None
    files: Mapping[str, Location | bytes] = field(default_factory=dict)
    digests: Mapping[str, str] = field(default_factory=dict)  # of the files, when observed
    keras_models: Mapping[str, Any] = field(default_factory=dict)  # keyed by weights file name
    leftovers: Location | None = None  # to delete once the checkpoint is committed


class Observation(NamedTuple):
    """The current state of an encoder's weights."""

    digest: str
    checkpoint: Callable[[], Checkpoint | NewCheckpoint]  # deferred, since it may load the model
    # What it is, unless its own files or training say what pixel values it takes.
    input_kind: Literal["function", "module", "model"] | None = None
    scales_input: Callable[[], bool] = bool


class LoadOptions(NamedTuple):
    outputs: tuple[str, ...] = ()  # empty means the model's cheapest outputs
    precision: str = "float32"
    spec: EncoderSpec | None = None  # for what a checkpoint cannot hold, such as the user's code
    step: int | None = None  # if set, images come in any size whose sides are multiples of it
    variant: str | None = None  # tells a converted model from the one that its backend loads


class Backend(Protocol):
    """One kind of encoder. For a model that is saved in files, subclass `FileBackend`."""

    kind: str  # its name in project files and checkpoints
    spec: type[EncoderSpec]
    usage: str  # how `--encoder` names it, for error messages
    libraries: tuple[str, ...] = ()  # the packages whose versions the lineage records
    holds_model: bool = True  # whether its checkpoints can be run without the user's code

    def match(self, reference: Any) -> dict[str, Any] | None:
        """Return the spec's keys if this `encoder` argument is of this kind."""

    def observe(self, store: Store, name: str, spec: Any) -> Observation:
        """Identify the weights that the spec points to, as cheaply as possible."""

    def fetch(self, store: Store, name: str, recorded: Checkpoint) -> Observation | None:
        """Observe a checkpoint's weights where they came from, if that is a public place."""
        return None

    def stamp(self, store: Store, spec: Any) -> object:
        """Return a value that changes when the weights may have, without reading them."""
        return None

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        """Load the model from a checkpoint's files."""

    def recognise(self, checkpoint: Checkpoint, stored: bytes, spec: FunctionSpec) -> LoadedModel:
        """Return the model that the user supplies, or raise if it did not make the checkpoint.

        `stored` is the checkpoint's probe file.
        """
        raise SpecError(f"{checkpoint.ref} holds its own model. Remove encoder and weights.")

    def default_outputs(self, checkpoint: Checkpoint) -> Collection[str]:
        return checkpoint.outputs

    def precisions(self, checkpoint: Checkpoint) -> Collection[str]:
        return "float32", "tf32"

    def can_convert(self, checkpoint: Checkpoint) -> bool:
        """Return whether OpenVINO may run it, in which case `load` sets the model's `export`."""
        return False

    def libraries_of(self, checkpoint: Checkpoint) -> Collection[str]:
        return *self.libraries, *checkpoint.libraries


def check_step(step: int | None, multiple: int, checkpoint: Checkpoint) -> None:
    """Refuse buckets whose last rows or columns of pixels the model would drop."""
    if step and step % multiple:
        raise SpecError(
            f"{checkpoint.origin} takes sides that are multiples of {multiple}, but the buckets' "
            f"step is {step}. Set step (--bucket-step) to a multiple of {multiple}."
        )


def after_prefix(reference: Any, prefix: str) -> str | None:
    """Return the rest of a reference such as `hf:REPO`, or None if it has another form."""
    matches = isinstance(reference, str) and reference.startswith(prefix)
    return reference.removeprefix(prefix) if matches else None


def _looks_channels_first(shape: Sequence[int | None], size: tuple[int, int]) -> bool:
    """A feature map has the proportions of the image in its two spatial axes."""
    (a, b, c), (height, width) = (side or 0 for side in shape), size
    return b * width == c * height and a * width != b * height


def channel_axes(
    given: ChannelAxis | None,
    outputs: Mapping[str, Tensor],
    channels_first: bool,
    size: tuple[int, int],
) -> dict[str, int]:
    """Resolve the `channel_axis` key. One number applies to each output with several axes.

    `channels_first` is the default for feature maps whose shape does not show it.
    """
    if isinstance(given, int):
        maps = [name for name, tensor in outputs.items() if len(tensor.shape) > 1]
        given = dict.fromkeys(maps or outputs, given)
    shapes = {name: tensor.shape for name, tensor in outputs.items() if len(tensor.shape) == 3}
    axes = {
        name: 0 for name in shapes if channels_first or _looks_channels_first(shapes[name], size)
    }
    for name, axis in (given or {}).items():
        if name not in outputs:
            hint = choices(name, outputs, "outputs")
            raise SpecError(f"channel_axis names the unknown output {name!r}. {hint}")
        shape = outputs[name].shape
        if not -len(shape) <= axis < len(shape):
            raise SpecError(
                f"channel_axis is {axis}, but the output {name} has the shape {shape}. "
                "Count from 0, without the batch axis."
            )
        axes[name] = axis % len(shape)
    return axes
