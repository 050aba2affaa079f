"""Load a transformers ViT, ViT-MAE or DINOv2 into Latentry's Keras ViT, without PyTorch."""

import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.encoders.file_backend import ModelDescription
from latentry.encoders.huggingface import library, processor
from latentry.encoders.huggingface.repository import Repository, Settings
from latentry.encoders.huggingface.unused import check_unused
from latentry.encoders.huggingface.weights import Readers, open_weights
from latentry.schemas.checkpoint import VitArchitecture
from latentry.schemas.project import check_patches
from latentry.schemas.recipe import Preprocess, Recipe
from latentry.support.digests import digest_arrays

Array = NDArray[Any]

_PROCESSORS = {"vit": "ViT", "vit_mae": "ViT", "dinov2": "Bit"}  # if its file names no class
_ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
_PATCH_WEIGHT = "embeddings.patch_embeddings.projection.weight"
# From the names in a transformers 5 model to those on the hub, whose order the digest depends on.
_RENAMES = {
    r"^(vit|dinov2)\.": "",
    r"^layers\.(\d+)\.mlp\.fc1": r"layers.\1.intermediate.dense",
    r"^layers\.(\d+)\.mlp\.fc2": r"layers.\1.output.dense",
    r"^layers\.": "encoder.layer.",
    "q_proj": "attention.query",
    "k_proj": "attention.key",
    "v_proj": "attention.value",
    "o_proj": "output.dense",
    "down_proj": "weights_out",
}
_KNOWN = re.compile(  # the tensors that `_assignments` uses, and the mask token
    r"embeddings\.(cls_token|mask_token|position_embeddings|patch_embeddings\.projection\.\w+)"
    r"|layernorm\.\w+"
    r"|encoder\.layer\.\d+\.(attention\.attention\.(query|key|value)|[\w.]+\.dense"
    r"|mlp\.(fc\d|weights_in|weights_out)|norm\d|layernorm_\w+|layer_scale\d)\.(weight|bias|lambda1)"
)


def can_run(config: Settings) -> bool:
    has_activation = str(config.get("hidden_act", "gelu")) in _ACTIVATIONS
    is_rgb = config.get("num_channels", 3) == 3
    return str(config.get("model_type")) in _PROCESSORS and has_activation and is_rgb


def describe(folder: Path, config: Settings, choices: Preprocess) -> ModelDescription:
    recipe = _recipe(folder, config, choices).with_choices(choices)
    with open_weights(folder) as readers:
        architecture = _architecture(config, tensors := _Tensors(readers), recipe)
        if choices.size:
            check_patches(choices.size, architecture.patch)
        # Hash the stored weights, because values computed from them may differ in the last bit.
        prefixes = ("embed", "encoder", "layernorm")
        names = sorted(name for name in tensors.names if name.startswith(prefixes))
        unused = [name for name in tensors.names if not _KNOWN.fullmatch(name)]
        check_unused(unused, ("embeddings", "encoder", "layernorm"), config)
        content = digest_arrays(map(tensors.get, names))
    return ModelDescription(content=content, recipe=recipe, architecture=architecture)


def load_weights(vit: Any, folder: Path) -> None:
    with open_weights(folder) as readers:
        for variable, value in _assignments(vit, _Tensors(readers)):
            variable.assign(value)


class _Tensors:
    def __init__(self, readers: Readers) -> None:
        self.names: Readers = {}
        for name, read in readers.items():
            for pattern, replacement in _RENAMES.items():
                name = re.sub(pattern, replacement, name)
            self.names[name] = read
        for gate in [name for name in self.names if "gate_proj" in name]:  # SwiGLU's two halves
            halves = self.names.pop(gate), self.names.pop(gate.replace("gate_proj", "up_proj"))
            self.names[gate.replace("gate_proj", "weights_in")] = partial(_joined, *halves)

    def get(self, name: str) -> Array:
        return np.asarray(self.names[name](), np.float32)

    def first(self, prefix: str, *names: str) -> str:
        """Return the first of the layer names that exists. It differs between model families."""
        present = (name for name in names if f"{prefix}.{name}.weight" in self.names)
        return f"{prefix}.{next(present, names[0])}"


def _joined(*readers: Any) -> Array:
    return np.concatenate([read() for read in readers])


def _architecture(config: Settings, tensors: _Tensors, recipe: Recipe) -> VitArchitecture:
    width, _, patch, _ = tensors.get(_PATCH_WEIGHT).shape
    activation = _ACTIVATIONS[config.get("hidden_act", "gelu")]
    rows, columns = (np.broadcast_to(config.get("image_size", 224), 2) // patch).tolist()
    # transformers reads DINOv2's positions as a square, whatever its image_size, and trains it so.
    is_square = config["model_type"] == "dinov2" and math.sqrt(rows * columns).is_integer()
    shrink = tensors.first("encoder.layer.0", "output.dense", "mlp.fc2", "mlp.weights_out")
    return VitArchitecture(
        grid=(recipe.size[0] // patch, recipe.size[1] // patch),
        position_grid=None if is_square or rows == columns else (rows, columns),
        patch=patch,
        width=width,
        depth=config.get("num_hidden_layers", 12),
        heads=config.get("num_attention_heads", 12),
        hidden=tensors.get(f"{shrink}.weight").shape[1],
        activation="swiglu" if config.get("use_swiglu_ffn") else activation,
        epsilon=config.get("layer_norm_eps", 1e-6 if config["model_type"] == "dinov2" else 1e-12),
    )


def _recipe(folder: Path, config: Settings, choices: Preprocess) -> Recipe:
    saved = Repository(str(folder)).processor()
    name = processor.class_name(saved) or _PROCESSORS[config["model_type"]]
    if name not in processor.CLASS_DEFAULTS:
        return library.processor_recipe(folder, choices)
    given = {key: value for key, value in saved.items() if value is not None}
    defaults, size = processor.CLASS_DEFAULTS[name], config.get("image_size", 224)
    if config["model_type"] == "dinov2":  # it takes any size, so its processor's is the one to use
        match given.get("size"):
            case {"height": int(height), "width": int(width)}:
                size = height, width
    elif name == "ViT":  # transformers would refuse any other size
        defaults = defaults | {"size": size}
    return processor.transformers_recipe(name, defaults | given, size, choices)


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
    yield vit.positions, _resize_positions(positions[1:], vit.architecture)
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


def _resize_positions(table: Array, architecture: VitArchitecture) -> Array:
    """Resize position embeddings to the grid with PyTorch's bicubic interpolation.

    TensorFlow's bicubic kernel uses a different constant, which would change DINOv2's tokens.
    """
    grid, side = architecture.grid, math.isqrt(len(table))
    stored = architecture.position_grid or (side, side)
    down, across = map(_bicubic, stored, grid)
    resized = np.einsum("ai,bj,ijw->abw", down, across, table.reshape(*stored, -1), optimize=True)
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
