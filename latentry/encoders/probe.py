"""The probe: a fixed batch whose outputs are stored with a checkpoint, to verify a loaded model."""

from typing import Any

import numpy as np
import safetensors.numpy
from blake3 import blake3
from numpy.typing import NDArray

from latentry.encoders.batching import Encoder, LoadedModel, Outputs
from latentry.errors import LatentryError, SpecError
from latentry.images.decode import Pixels
from latentry.schemas import Recipe, Tensor
from latentry.schemas.latent_key import LatentKey

PROBE_FILE = "probe.safetensors"

# Relative L2 error. Batch size, threads, XLA and the device each move float32 by about 1e-6.
TOLERANCES = {
    "float32": 1e-3,
    "tf32": 1e-2,
    "float16": 2e-3,
    "bfloat16": 1e-2,
    "mixed_float16": 2e-2,
    "mixed_bfloat16": 1e-1,
    "int8": 0.25,  # another processor rounds a few values the other way, and layers amplify that
}

LOAD_TOLERANCE = 1e-2  # a stored probe may have run on another kind of device, or in TF32

_IMAGES = 2


def probe_pixels(size: tuple[int, int]) -> Pixels:
    """Generate the probe images: coarse blocks with fine noise.

    The bytes come from a hash, because numpy's random streams may change between versions.
    """
    height, width = size
    stream = blake3(b"latentry probe").digest(_IMAGES * 3 * (64 + height * width))
    blocks, noise = np.split(np.frombuffer(stream, np.uint8), [_IMAGES * 3 * 64])
    rows, columns = np.arange(height) * 8 // height, np.arange(width) * 8 // width
    coarse = blocks.reshape(_IMAGES, 8, 8, 3)[:, rows][:, :, columns]
    pixels: Pixels = coarse // 4 * 3 + noise.reshape(coarse.shape) // 4
    return pixels


def probe_input(recipe: Recipe) -> NDArray[np.float32]:
    return probe_pixels(recipe.size).astype(np.float32)


def run_probe(encoder: Encoder) -> Outputs:
    return encoder.encode(probe_pixels(encoder.recipe.size))


def probe_bytes(outputs: Outputs) -> bytes:
    arrays = {name: array.astype(np.float64) for name, array in outputs.items()}
    return safetensors.numpy.save(arrays)


def matches(outputs: Outputs, stored: bytes, tolerance: float) -> bool:
    """Return whether the outputs agree with serialised probe outputs, within the tolerance."""
    return all(
        name in outputs
        and outputs[name].shape == expected.shape
        and bool((relative_errors(outputs[name], expected) <= tolerance).all())
        for name, expected in safetensors.numpy.load(stored).items()
    )


def relative_errors(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
    """Return |actual - expected| / |expected| for each row.

    NaNs and infinities count as equal if both arrays have them in the same position.
    """
    actual, expected = (x.astype(np.float64).reshape(len(x), -1) for x in (actual, expected))
    with np.errstate(all="ignore"):
        agree = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        distance = np.linalg.norm(np.where(agree, 0, actual - expected), axis=1)
        length = np.linalg.norm(np.where(np.isfinite(expected), expected, 0), axis=1)
        errors = np.where(distance == 0, 0, distance / length)
    return np.where(np.isnan(errors), np.inf, errors)


def first_outputs(model: LoadedModel, recipe: Recipe) -> Outputs:
    """Run a new encoder on the probe batch, and describe its input if the model raises.

    This is the encoder's first run, long before it sees any of the user's images.
    """
    try:
        return run_probe(Encoder(model, recipe))
    except SpecError:
        raise
    except LatentryError as error:
        form = model.input_form.format(height=recipe.size[0], width=recipe.size[1])
        hint = f"\nIts only argument is {form}. For another size, set size (--size)."
        raise LatentryError(f"{error}{hint if error.__cause__ else ''}") from error.__cause__


def output_types(outputs: Outputs) -> dict[str, Tensor]:
    return {name: Tensor(dtype=x.dtype.name, shape=x.shape[1:]) for name, x in outputs.items()}


def row_errors(actual: Outputs, expected: Outputs) -> Any:
    """Return each row's largest relative error. One of another shape has an infinite error."""

    def error(ours: Any, theirs: Any) -> float:
        is_alike = np.shape(ours) == np.shape(theirs)
        return relative_errors(np.array([ours]), np.array([theirs]))[0] if is_alike else np.inf

    return np.max([list(map(error, values, expected[key])) for key, values in actual.items()], 0)


def tolerance_of(key: LatentKey) -> float:
    """Return the relative error allowed between two encodings of one image."""
    computed = [key.checkpoint.outputs[name].dtype for name in key.output]
    return max(TOLERANCES.get(dtype, 0) for dtype in (key.precision, key.dtype, *computed))
