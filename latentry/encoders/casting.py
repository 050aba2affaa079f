"""Cast an encoder's outputs to the types in which a set stores them."""

import numpy as np

from latentry.encoders.batching import Outputs
from latentry.errors import LatentryError
from latentry.schemas.features import Tensor
from latentry.schemas.latent_key import LatentKey
from latentry.tfrecord.leaves import numpy_dtype
from latentry.tfrecord.values import is_float


def stored_tensors(key: LatentKey) -> dict[str, Tensor]:
    """Return each output's stored type. Integer outputs, such as VQ-VAE codes, are not cast."""
    tensors = {name: key.checkpoint.outputs[name] for name in key.output}
    for name, tensor in tensors.items():
        if is_float(numpy_dtype(tensor.dtype)):
            tensors[name] = Tensor(dtype=key.dtype, shape=tensor.shape)
    return tensors


def cast_outputs(outputs: Outputs, tensors: dict[str, Tensor]) -> Outputs:
    """Check the outputs' shapes, and cast them. An overflow becomes infinity."""
    cast = {}
    for name, tensor in tensors.items():
        if name not in outputs or outputs[name].shape[1:] != tensor.shape:
            shapes = {output: array.shape[1:] for output, array in outputs.items()}
            raise LatentryError(
                f"The encoder returned {shapes}, but {name} had the shape {tensor.shape} on "
                "the probe batch. Output shapes must not vary with the image or batch size."
            )
        with np.errstate(over="ignore"):
            cast[name] = outputs[name].astype(numpy_dtype(tensor.dtype), copy=False)
    return cast
