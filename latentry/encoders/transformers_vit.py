"""Load a transformers ViT, ViT-MAE or DINOv2 into Latentry's Keras ViT, without PyTorch."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (adds bfloat16 to numpy, which safetensors needs)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from latentry.encoders.file_backend import ModelDescription
from latentry.errors import SpecError
from latentry.schemas.checkpoint import VitArchitecture
from latentry.schemas.project import check_patches
from latentry.schemas.recipe import Normalization, Preprocess, Recipe
from latentry.support.digests import digest_arrays
from latentry.support.messages import first_line

Array = NDArray[Any]

_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # in Pillow's order
_ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
_PATCH_WEIGHT = "embeddings.patch_embeddings.projection.weight"


def describe(
    folder: Path, config: dict[str, Any], processor: dict[str, Any], choices: Preprocess
) -> ModelDescription:
    with _tensors(folder) as tensors:
        recipe = _recipe(processor, config).with_choices(choices)
        architecture = _architecture(config, tensors, recipe)
        if choices.size:
            check_patches(choices.size, architecture.patch)
        # Hash the stored weights, because values computed from them may differ in the last bit.
        prefixes = ("embed", "encoder", "layernorm")
        names = sorted(name for name in tensors.names if name.startswith(prefixes))
        content = digest_arrays(map(tensors.get, names))
    return ModelDescription(content=content, recipe=recipe, architecture=architecture)


def load_weights(vit: Any, folder: Path) -> None:
    with _tensors(folder) as tensors:
        for variable, value in _assignments(vit, tensors):
            variable.assign(value)


class _Tensors:
    def __init__(self, files: list[Any]) -> None:
        self.names = {
            key.removeprefix("vit.").removeprefix("dinov2."): (file, key)
            for file in files
            for key in file.keys()  # noqa: SIM118  (not a dict)
        }

    def get(self, name: str) -> Array:
        file, key = self.names[name]
        return np.asarray(file.get_tensor(key), np.float32)

    def first(self, prefix: str, *names: str) -> str:
        """Return the first of the layer names that exists. It differs between model families."""
        present = (name for name in names if f"{prefix}.{name}.weight" in self.names)
        return f"{prefix}.{next(present, names[0])}"


@contextmanager
def _tensors(folder: Path) -> Iterator[_Tensors]:
    try:
        with ExitStack() as stack:
            paths = sorted(folder.glob("model*.safetensors"))
            yield _Tensors([stack.enter_context(safe_open(path, "numpy")) for path in paths])
    except SpecError:
        raise
    except KeyError as error:
        raise SpecError(f"The model lacks {error}, so it is damaged or unsupported.") from None
    except (SafetensorError, ValueError, TypeError, IndexError) as error:
        raise SpecError(f"The model's files are damaged: {first_line(error)}") from None


def _architecture(config: dict[str, Any], tensors: _Tensors, recipe: Recipe) -> VitArchitecture:
    width, channels, patch, _ = tensors.get(_PATCH_WEIGHT).shape
    activation = _ACTIVATIONS.get(hidden_act := config.get("hidden_act", "gelu"))
    if channels != 3 or not activation:
        raise SpecError(
            f"A ViT with {channels} channels and {hidden_act} is unsupported. Export it to ONNX."
        )
    shrink = tensors.first("encoder.layer.0", "output.dense", "mlp.fc2", "mlp.weights_out")
    return VitArchitecture(
        grid=(recipe.size[0] // patch, recipe.size[1] // patch),
        patch=patch,
        width=width,
        depth=config.get("num_hidden_layers", 12),
        heads=config.get("num_attention_heads", 12),
        hidden=tensors.get(f"{shrink}.weight").shape[1],
        activation="swiglu" if config.get("use_swiglu_ffn") else activation,
        epsilon=config.get("layer_norm_eps", 1e-6 if config["model_type"] == "dinov2" else 1e-12),
    )


def _recipe(settings: dict[str, Any], config: dict[str, Any]) -> Recipe:
    """Convert a transformers image processor's settings to a recipe."""

    def extent(size: Any) -> Any:
        if isinstance(size, dict):
            return size.get("shortest_edge") or (size["height"], size["width"])
        return tuple(size) if isinstance(size, list) else (size, size)

    size = settings.get("size", config.get("image_size", 224))
    crops = settings.get("do_center_crop", False)
    resize = size if crops and isinstance(size, int) else extent(size)
    final = extent(settings["crop_size"]) if crops else resize
    unit = 1 / settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    mean, std = (0, 1)
    if settings.get("do_normalize", True):
        mean, std = settings.get("image_mean", 0.5), settings.get("image_std", 0.5)
    scaled = [np.round(np.broadcast_to(values, 3) * unit, 6).tolist() for values in (mean, std)]
    return Recipe(
        size=final,
        fit="crop" if isinstance(resize, int) else "stretch",
        resize=resize,
        filter=_FILTERS[settings.get("resample", 2)],
        normalize=Normalization(mean=scaled[0], std=scaled[1]),
    )


def _assignments(vit: Any, tensors: _Tensors) -> Iterator[tuple[Any, Array]]:
    """Yield each variable of the ViT with the value to assign to it."""

    def linear(layer: Any, name: str, scale: str = "") -> Iterator[tuple[Any, Array]]:
        # DINOv2's layer scale multiplies a linear layer's output, so it folds into that layer.
        factor = tensors.get(scale) if scale in tensors.names else 1
        yield layer.kernel, tensors.get(f"{name}.weight").T * factor
        if f"{name}.bias" in tensors.names:
            yield layer.bias, tensors.get(f"{name}.bias") * factor

    def norm(layer: Any, name: str) -> Iterator[tuple[Any, Array]]:
        yield layer.gamma, tensors.get(f"{name}.weight")
        yield layer.beta, tensors.get(f"{name}.bias")

    positions, width = tensors.get("embeddings.position_embeddings")[0], vit.architecture.width
    yield vit.embed.kernel, tensors.get(_PATCH_WEIGHT).transpose(2, 3, 1, 0).reshape(-1, width)
    yield vit.embed.bias, tensors.get(_PATCH_WEIGHT.replace("weight", "bias"))
    yield vit.class_token, tensors.get("embeddings.cls_token") + positions[0]
    yield vit.positions, resize_positions(positions[1:], vit.architecture.grid)
    for number, block in enumerate(vit.blocks):
        path = f"encoder.layer.{number}"
        yield from norm(block.attention_norm, tensors.first(path, "layernorm_before", "norm1"))
        for name in ("query", "key", "value"):
            yield from linear(getattr(block, name), f"{path}.attention.attention.{name}")
        mix = f"{path}.attention.output.dense"
        yield from linear(block.mix, mix, f"{path}.layer_scale1.lambda1")
        yield from norm(block.mlp_norm, tensors.first(path, "layernorm_after", "norm2"))
        expand = tensors.first(path, "intermediate.dense", "mlp.fc1", "mlp.weights_in")
        yield from linear(block.expand, expand)
        shrink = tensors.first(path, "output.dense", "mlp.fc2", "mlp.weights_out")
        yield from linear(block.shrink, shrink, f"{path}.layer_scale2.lambda1")
    yield from norm(vit.norm, "layernorm")


def resize_positions(table: Array, grid: tuple[int, int]) -> Array:
    """Resize position embeddings to the grid with PyTorch's bicubic interpolation.

    TensorFlow's bicubic kernel uses a different constant, which would change DINOv2's tokens.
    """
    side = math.isqrt(len(table))
    down, across = (_bicubic(side, length) for length in grid)
    square = table.reshape(side, side, -1)
    resized = np.einsum("ai,bj,ijw->abw", down, across, square, optimize=True)
    return np.asarray(resized, np.float32).reshape(grid[0] * grid[1], -1)


def _bicubic(old: int, new: int, a: float = -0.75) -> Array:
    """Return the (new, old) matrix that resizes one axis with Keys's cubic kernel.

    It samples at pixel centres, repeats the edges and does not antialias.
    """
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(centres[:, None] - taps)
    near, far = (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x**3 - 5 * x**2 + 8 * x - 4)
    weights = np.where(x <= 1, near, far)
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1).astype(int)), weights)
    return matrix
