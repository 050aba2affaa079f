"""Cast an encoder's outputs to the types in which a set stores them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.encoders.batching import Outputs
from latentry.errors import LatentryError
from latentry.schemas.features import Tensor
from latentry.schemas.latent_key import (
    TEXT_EMBEDDING,
    TEXT_MASK,
    TEXT_POOLED,
    TEXT_TRUNCATED,
    LatentKey,
    TextKey,
)
from latentry.tfrecord.leaves import numpy_dtype
from latentry.tfrecord.values import fits, is_float, object_array


def output_tensors(key: LatentKey) -> dict[str, Tensor]:
    """Return each output's stored type, for one view. With buckets, only the channels are fixed.

    Integer outputs, such as VQ-VAE codes, are not cast.
    """
    tensors = {}
    for name in key.output:
        dtype, shape = (tensor := key.checkpoint.outputs[name]).dtype, tensor.shape
        if key.buckets:
            channels = key.checkpoint.channel_axes.get(name, len(shape) - 1)
            shape = tuple(side if axis == channels else None for axis, side in enumerate(shape))
        tensors[name] = Tensor(
            dtype=key.dtype if is_float(numpy_dtype(dtype)) else dtype, shape=shape
        )
    return tensors


def text_tensors(key: TextKey) -> dict[str, Tensor]:
    """Return the type of each column that a text encoder makes."""
    outputs = key.checkpoint.outputs
    (probed, width), prompts = outputs[TEXT_EMBEDDING].shape, key.checkpoint.prompts
    tokens = None
    if prompts and prompts.is_padded:  # SD 3 puts CLIP's tokens before the `max_length` of T5
        tokens = (probed or 0) - (key.checkpoint.max_tokens or 0) + key.max_length
    tensors = {TEXT_EMBEDDING: Tensor(dtype=key.dtype, shape=(tokens, width))}
    if TEXT_MASK in outputs:
        tensors[TEXT_MASK] = Tensor(dtype="bool", shape=(tokens,))
    if TEXT_POOLED in outputs:
        tensors[TEXT_POOLED] = Tensor(dtype=key.dtype, shape=outputs[TEXT_POOLED].shape)
    return tensors | {TEXT_TRUNCATED: Tensor(dtype="bool")}


def cast_outputs(outputs: Outputs, tensors: dict[str, Tensor]) -> Outputs:
    """Check the outputs' shapes, and cast them. An overflow becomes infinity.

    An output whose shape may vary becomes an object array.
    """
    cast = {}
    for name, tensor in tensors.items():
        if name not in outputs or not fits(np.shape(outputs[name][0]), tensor.shape):
            shapes = {output: np.shape(array[0]) for output, array in outputs.items()}
            rule = "Output shapes must not vary with the image or batch size."
            if None in tensor.shape or len(tensor.shape) == 1:
                rule += " With buckets, only the channels must not: check channel_axis."
            raise LatentryError(
                f"The encoder returned {shapes}, but {name} had the shape {tensor.shape} on "
                f"the probe batch. {rule}"
            )
        dtype = numpy_dtype(tensor.dtype)
        with np.errstate(over="ignore"):
            if None in tensor.shape:
                cast[name] = object_array([row.astype(dtype) for row in outputs[name]])
            else:
                cast[name] = outputs[name].astype(dtype, copy=False)
    return cast


def empty_outputs(tensors: dict[str, Tensor], rows: int = 0) -> Outputs:
    """Return unfilled arrays for this many rows, like those of `cast_outputs`."""
    return {
        name: np.empty(rows, object)
        if None in tensor.shape
        else np.empty((rows, *filter(None, tensor.shape)), numpy_dtype(tensor.dtype))
        for name, tensor in tensors.items()
    }


def stack_views(views: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Put each row's views on its leading axis, given a batch for each view."""
    if views[0].dtype == object:
        return object_array([np.stack(row) for row in zip(*views, strict=True)])
    return np.stack(views, 1)
