"""Run a model on uint8 pixels: normalise them, batch them and check the outputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.errors import LatentryError
from latentry.images.decode import Pixels
from latentry.ingest.natives import to_array
from latentry.schemas.recipe import Normalization, Recipe
from latentry.support.imports import import_tensorflow
from latentry.support.messages import first_line
from latentry.support.progress import log
from latentry.support.threads import chunked, cores, thread_map
from latentry.tfrecord.values import is_numeric, summarize_value

Outputs = dict[str, NDArray[Any]]

ONLY_OUTPUT = "latent"  # the output name if a model returns a bare array

_GPU_BATCH = 128


@dataclass(frozen=True)
class LoadedModel:
    """A model that maps float32 NHWC images to an array, or to a tuple or dict of arrays."""

    run: Callable[[NDArray[np.float32]], Any]
    batch_size: int = 8  # larger batches are no faster on a CPU
    threads: int = 1  # how many batches may run at once


def with_fixed_batch(model: LoadedModel, size: object) -> LoadedModel:
    """Wrap a model that takes only batches of `size`, padding shorter ones.

    The model is returned unchanged if `size` is not a positive integer.
    """
    if not isinstance(size, int) or size < 1:
        return model

    def run(images: NDArray[np.float32]) -> Outputs:
        rows = np.resize(np.arange(len(images)), (-(-len(images) // size), size))
        outputs = concat_outputs(_named_arrays(model.run(images[batch]), size) for batch in rows)
        return {name: array[: len(images)] for name, array in outputs.items()}

    return LoadedModel(run, size, model.threads)


def model_input(pixels: Pixels, recipe: Recipe) -> NDArray[np.float32]:
    """Convert uint8 pixels to float32, mirrored and normalised as the recipe specifies."""
    images = (pixels[:, :, ::-1] if recipe.mirror else pixels).astype(np.float32, order="C")
    if recipe.normalize != Normalization():
        # Normalise whole pixel rows: numpy broadcasts several times slower over an axis of 3.
        lines, width = images.reshape(-1, images.shape[2] * 3), images.shape[2]
        lines -= np.tile(np.array(recipe.normalize.mean, np.float32), width)
        lines /= np.tile(np.array(recipe.normalize.std, np.float32), width)
    return images


class Encoder:
    def __init__(self, model: LoadedModel, recipe: Recipe, batch_size: int | None = None) -> None:
        self.model, self.recipe = model, recipe
        self.batch_size = batch_size or model.batch_size

    def stream(self, images: Iterable[Pixels]) -> Iterator[Outputs]:
        """Yield batches of outputs, in the order of the images."""
        batches = map(np.stack, chunked(images, self.batch_size))
        if self.model.threads == 1:  # user code may need to stay on the calling thread
            return map(self.encode, batches)
        return thread_map(self.encode, batches, self.model.threads)

    def encode(self, pixels: Pixels) -> Outputs:
        """Encode the pixels, halving the batch size whenever the model runs out of memory."""
        if len(pixels) > (size := self.batch_size):
            starts = range(0, len(pixels), size)
            return concat_outputs(self.encode(pixels[start : start + size]) for start in starts)
        images = model_input(pixels, self.recipe)
        try:
            result = self.model.run(images)
        except Exception as error:
            if len(pixels) == 1 or not _is_out_of_memory(error):
                raise LatentryError(
                    f"The encoder failed on a batch of shape {images.shape}: "
                    f"{type(error).__name__}: {first_line(error)}"
                ) from error
        else:
            return _named_arrays(result, len(pixels))
        self.batch_size = len(pixels) // 2
        log.warning(f"The encoder ran out of memory, so the batch size is now {self.batch_size}.")
        return self.encode(pixels)


def concat_outputs(batches: Iterable[Outputs]) -> Outputs:
    outputs = list(batches)
    return {name: np.concatenate([batch[name] for batch in outputs]) for name in outputs[0]}


def _is_out_of_memory(error: Exception) -> bool:
    signs = ("memoryerror", "resourceexhausted", "resource_exhausted", "out of memory", "allocate")
    return any(sign in f"{type(error).__name__} {error}".lower() for sign in signs)


def _named_arrays(result: Any, rows: int) -> Outputs:
    """Convert a model's result to numeric arrays by name, and check that each has `rows` rows."""
    if isinstance(result, tuple):
        names = getattr(result, "_fields", [f"output_{n}" for n in range(len(result))])
        result = dict(zip(names, result, strict=True))
    named = result if isinstance(result, Mapping) and result else {ONLY_OUTPUT: result}
    outputs = {
        str(name): np.asarray(value) if isinstance(value, list) else to_array(value)
        for name, value in named.items()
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


def sees_gpu() -> bool:
    return bool(import_tensorflow().config.get_visible_devices("GPU"))


def graph_model(
    forward: Callable[[Any], Any], size: tuple[int, int], cpu_batch: int = LoadedModel.batch_size
) -> LoadedModel:
    """Wrap `forward` in a `tf.function`, with a batch size and thread count for this device.

    On a CPU, one small batch per core is faster than one large batch across all cores.
    """
    tf = import_tensorflow()
    # Tracing waits for the first batch, so that `Encoder.encode` reports errors about the input.
    signature = [tf.TensorSpec((None, *size, 3), tf.float32)]
    graph = tf.function(forward, input_signature=signature, autograph=False)

    def run(images: Any) -> Any:
        outputs = graph(tf.constant(images))
        return tuple(outputs) if isinstance(outputs, list) else outputs

    return LoadedModel(run, _GPU_BATCH) if sees_gpu() else LoadedModel(run, cpu_batch, cores())
