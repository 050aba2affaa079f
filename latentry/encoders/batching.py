"""Run a model on uint8 pixels: normalise them, batch them and check the outputs."""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from latentry.encoders.devices import (
    CPU,
    Device,
    best_torch_device,
    function_device,
    tensorflow_device,
)
from latentry.encoders.tf32 import tf32_allowed
from latentry.errors import LatentryError, SpecError
from latentry.images.decode import Pixels
from latentry.ingest.natives import to_array
from latentry.schemas.recipe import Normalization, Recipe
from latentry.support.imports import import_keras, import_tensorflow
from latentry.support.messages import counted, first_line
from latentry.support.progress import log
from latentry.support.threads import cores, thread_map
from latentry.tfrecord.values import is_numeric, summarize_value

T = TypeVar("T")
Outputs = dict[str, NDArray[Any]]

_ONLY_OUTPUT = "latent"  # the output name if a model returns a bare array

GPU_BATCH = 128

_OUT_OF_MEMORY = re.compile(
    "MemoryError|resource_?exhausted|out of memory|(failed to|can't|cannot|unable to) allocate",
    re.IGNORECASE,
)


class Graph(NamedTuple):
    """A model as a converter takes it: a TensorFlow function, a PyTorch program or an ONNX file."""

    source: Any
    channels_first: bool = False
    outputs: list[str] | None = None  # the tensors to keep, in order; None keeps all


Shape = tuple[int, ...]
# Takes the checkpoint's folder, the input's NHWC shape, and the names of the outputs in order.
Export = Callable[[Path, Shape, list[str]], Graph]


@dataclass(frozen=True)
class LoadedModel:
    """A model that maps float32 NHWC images to an array, or to a tuple or dict of arrays."""

    input_form: ClassVar[str] = "a float32 numpy array of shape (batch, {height}, {width}, 3)"

    run: Callable[[Any], Any]
    batch_size: int = 8  # larger batches are no faster on a CPU
    threads: int = 1  # how many batches may run at once
    device: Device = CPU
    encode_text: Callable[[list[str], str], Outputs] | None = None  # takes texts and a precision
    decode: Callable[[Any], Any] | None = None  # a VAE's: from NCHW latents to its NHWC input
    batch_pixels: int = 0  # a batch of small images grows to about this many
    export: Export | None = None
    # For each input size at which it ran out of memory, the batch size that it has used since.
    reduced: dict[tuple[int, int], int] = field(default_factory=dict)

    @staticmethod
    def on(
        device: Device, run: Callable[[Any], Any], export: Export | None = None
    ) -> "LoadedModel":
        """Wrap a function, with a batch size that suits its device."""
        batch_size = LoadedModel.batch_size if device.is_cpu else GPU_BATCH
        return LoadedModel(run, batch_size, 1, device, export=export)

    def expect(self, images: int) -> None:
        """Tell the model how many images are coming, so that it can compile for a long job."""

    def prepare(self, pixels: Pixels, recipe: Recipe) -> Any:
        """Make the argument of `apply` from uint8 pixels, on any thread."""
        return model_input(pixels, recipe)

    def apply(self, batch: Any, recipe: Recipe, outputs: Collection[str], precision: str) -> Any:
        """Run the model. Most have their outputs and precision built in."""
        return self.run(batch)


def with_fixed_batch(model: LoadedModel, size: object) -> LoadedModel:
    """Wrap a model that takes only batches of `size`, padding shorter ones.

    The model is returned unchanged if `size` is not a positive integer.
    """
    if not isinstance(size, int) or size < 1:
        return model

    def run(images: NDArray[np.float32]) -> Outputs:
        batches = full_batches(images, size)
        outputs = concat_outputs(named_arrays(model.run(batch), size) for batch in batches)
        return {name: array[: len(images)] for name, array in outputs.items()}

    return replace(model, run=run, batch_size=size)


def full_batches(images: NDArray[Any], size: int) -> Iterator[NDArray[Any]]:
    """Yield batches of exactly `size`, padding the last one with the first images."""
    rows = np.resize(np.arange(len(images)), (-(-len(images) // size), size))
    return (images[batch] for batch in rows)


def in_model_order(pixels: Pixels, recipe: Recipe) -> Pixels:
    """Return a view of the pixels that is mirrored and in BGR order, if the recipe says so."""
    return pixels[:, :, :: -1 if recipe.mirror else 1, :: -1 if recipe.channels == "bgr" else 1]


def model_input(pixels: Pixels, recipe: Recipe) -> NDArray[np.float32]:
    """Convert uint8 pixels to float32, ordered and normalised as the recipe specifies."""
    images = in_model_order(pixels, recipe).astype(np.float32, order="C")
    if recipe.normalize != Normalization():
        # Normalise whole pixel rows: numpy broadcasts several times slower over an axis of 3.
        lines, width = images.reshape(-1, images.shape[2] * 3), images.shape[2]
        lines -= np.tile(np.array(recipe.normalize.mean, np.float32), width)
        lines /= np.tile(np.array(recipe.normalize.std, np.float32), width)
    return images


def model_pixels(images: NDArray[Any], recipe: Recipe) -> Pixels:
    """Undo the normalisation and the channel order of `model_input`."""
    values = np.nan_to_num(images) * recipe.normalize.std + recipe.normalize.mean
    in_rgb = values[..., :: -1 if recipe.channels == "bgr" else 1]
    return np.asarray(in_rgb.round().clip(0, 255), np.uint8)


class Encoder:
    """A model with a recipe. `outputs` names those that are needed, and empty means all."""

    def __init__(
        self,
        model: LoadedModel,
        recipe: Recipe,
        batch_size: int | None = None,
        outputs: Collection[str] = (),
        precision: str = "float32",
    ) -> None:
        self.model, self.recipe, self.outputs, self.precision = model, recipe, outputs, precision
        filled = model.batch_pixels // (recipe.size[0] * recipe.size[1])
        wanted = batch_size or max(model.batch_size, filled)
        self.batch_size = min(wanted, model.reduced.get(recipe.size, wanted))

    def stream(self, images: Iterable[Pixels]) -> Iterator[Outputs]:
        """Yield batches of outputs, in the order of the images, which have one size."""
        return (outputs for _, outputs in self.stream_by_size(enumerate(images)))

    def stream_by_size(
        self, images: Iterable[tuple[T, Pixels]]
    ) -> Iterator[tuple[tuple[T, ...], Outputs]]:
        """Batch tagged images of equal size together, and yield their tags with the outputs."""

        def batches() -> Iterator[list[tuple[T, Pixels]]]:
            waiting: dict[tuple[int, ...], list[tuple[T, Pixels]]] = {}
            for image in images:
                (batch := waiting.setdefault(size := image[1].shape, [])).append(image)
                if len(batch) >= self.batch_size:
                    yield waiting.pop(size)
            yield from waiting.values()

        def prepare(batch: list[tuple[T, Pixels]]) -> tuple[tuple[T, ...], Pixels, Any]:
            tags, frames = zip(*batch, strict=True)
            return tags, (pixels := np.stack(frames)), self.model.prepare(pixels, self.recipe)

        def encode(prepared: tuple[tuple[T, ...], Pixels, Any]) -> tuple[tuple[T, ...], Outputs]:
            return prepared[0], self.encode(*prepared[1:])

        if self.model.threads > 1:
            return thread_map(lambda batch: encode(prepare(batch)), batches(), self.model.threads)
        # User code may need to stay on the calling thread, so another prepares its next batch.
        return map(encode, thread_map(prepare, batches(), threads=1, ahead=1))

    def encode(self, pixels: Pixels, prepared: Any = None) -> Outputs:
        """Encode the pixels, halving the batch size whenever the model runs out of memory."""
        if len(pixels) > (size := self.batch_size):
            starts = range(0, len(pixels), size)
            return concat_outputs(self.encode(pixels[start : start + size]) for start in starts)
        try:
            batch = self.model.prepare(pixels, self.recipe) if prepared is None else prepared
            with tf32_allowed(self.precision == "tf32"):
                result = self.model.apply(batch, self.recipe, self.outputs, self.precision)
        except SpecError:
            raise
        except Exception as error:
            if len(pixels) == 1 or not is_out_of_memory(error):
                bucket = "x".join(map(str, pixels.shape[1:3]))
                hint = f"\nThe bucket is {bucket}. Buckets need an encoder that takes any size."
                raise LatentryError(
                    f"The encoder failed on {counted(len(pixels), 'image')}: "
                    f"{type(error).__name__}: {first_line(error)}"
                    f"{'' if pixels.shape[1:3] == self.recipe.size else hint}"
                ) from error
        else:
            return named_arrays(result, len(pixels))
        self.batch_size = self.model.reduced[self.recipe.size] = len(pixels) // 2
        log.warning(f"The encoder ran out of memory, so the batch size is now {self.batch_size}.")
        return self.encode(pixels)


def is_out_of_memory(error: Exception) -> bool:
    return bool(_OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"))


def concat_outputs(batches: Iterable[Outputs]) -> Outputs:
    outputs = list(batches)
    return {name: np.concatenate([batch[name] for batch in outputs]) for name in outputs[0]}


def by_name(result: Any) -> Mapping[Any, Any]:
    """Return a model's result as a mapping from output name to value."""
    if isinstance(result, tuple):
        names = getattr(result, "_fields", [f"output_{n}" for n in range(len(result))])
        result = dict(zip(names, result, strict=True))
    return result if isinstance(result, Mapping) and result else {_ONLY_OUTPUT: result}


def named_arrays(result: Any, rows: int) -> Outputs:
    """Convert a model's result to numeric arrays by name, and check that each has `rows` rows."""
    outputs = {
        str(name): np.asarray(value) if isinstance(value, list) else to_array(value)
        for name, value in by_name(result).items()
    }
    for name, array in outputs.items():
        if not isinstance(array, np.ndarray) or not is_numeric(array.dtype) or not array.size:
            raise LatentryError(
                f"The encoder returned {summarize_value(array)} as {name}. It must return an array "
                "of numbers, or a tuple or dict of them."
            )
        if array.shape[:1] != (rows,):
            raise LatentryError(
                f"The encoder returned {name} with the shape {array.shape} for {rows} images. "
                "It must return one row for each image."
            )
    return {name: array.copy() for name, array in outputs.items()}  # models may reuse buffers


def keras_model(
    forward: Callable[[Any], Any], size: tuple[int, int], cpu_batch: int = LoadedModel.batch_size
) -> LoadedModel:
    """Wrap a function of Keras operations, on whichever backend `KERAS_BACKEND` has chosen."""
    if import_keras().backend.backend() == "tensorflow":
        return _graph_model(forward, size, cpu_batch)
    return LoadedModel(keras_mode(training=False)(forward), device=function_device(["keras"]))


@contextmanager
def keras_mode(training: bool) -> Iterator[None]:
    """Keep the caller's autocast and gradient mode away from Keras, if it runs on PyTorch."""
    with ExitStack() as modes:
        if import_keras().backend.backend() == "torch":
            torch = sys.modules["torch"]
            modes.enter_context(torch.set_grad_enabled(training))
            for device_type in {"cpu", best_torch_device()}:
                modes.enter_context(torch.autocast(device_type, enabled=False))
        yield


def _graph_model(
    forward: Callable[[Any], Any], size: tuple[int, int], cpu_batch: int
) -> LoadedModel:
    """Wrap `forward` in a `tf.function`, with a batch size and thread count for this device.

    On a CPU, one small batch per core is faster than one large batch across all cores.
    """
    tf = import_tensorflow()

    def as_tuple(images: Any) -> Any:
        outputs = forward(images)
        return tuple(outputs) if isinstance(outputs, list) else outputs

    # Tracing waits for the first batch, so that `Encoder.encode` reports errors about the input.
    signature = [tf.TensorSpec((None, *size, 3), tf.float32)]
    graph = tf.function(as_tuple, input_signature=signature, autograph=False)

    def run(images: Any) -> Any:
        return graph(tf.constant(images))

    if (device := tensorflow_device()).is_cpu:
        return LoadedModel(run, cpu_batch, cores(), device, export=tensorflow_export(as_tuple))
    return LoadedModel.on(device, run, tensorflow_export(as_tuple))


def tensorflow_export(forward: Callable[[Any], Any]) -> Export:
    def export(_folder: Path, shape: Shape, outputs: list[str]) -> Graph:
        tf = import_tensorflow()
        graph = tf.function(lambda images: in_order(forward(images), outputs), autograph=False)
        concrete = graph.get_concrete_function(tf.TensorSpec(shape, tf.float32))
        return Graph(concrete, outputs=[tensor.name for tensor in concrete.outputs])

    return export


def in_order(result: Any, outputs: list[str]) -> tuple[Any, ...]:
    named = {str(name): value for name, value in by_name(result).items()}
    return tuple(named[name] for name in outputs)
