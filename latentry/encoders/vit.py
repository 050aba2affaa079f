"""A Vision Transformer (Dosovitskiy et al., 2020) in `keras.ops`, for any Keras backend.

It takes the weights of ViT, MAE and DINOv2. Every weight is zero until loaded or initialised.
Shapes: B images, N patches, T tokens, W width, H heads.
"""

from collections.abc import Collection
from typing import Any

from latentry.schemas.checkpoint import VitArchitecture
from latentry.support.imports import import_keras

keras = import_keras()
ops = keras.ops


def dtype_policy(precision: str) -> str:
    """Return Keras's name for a precision. To Keras, TF32 is a way to multiply float32."""
    return "float32" if precision == "tf32" else precision


def dense(inputs: int, outputs: int, dtype: Any) -> Any:
    layer = keras.layers.Dense(outputs, kernel_initializer="zeros", dtype=dtype)
    layer.build((None, inputs))
    return layer


def layer_norm(architecture: VitArchitecture, dtype: Any) -> Any:
    layer = keras.layers.LayerNormalization(epsilon=architecture.epsilon, dtype=dtype)
    layer.build((None, None, architecture.width))
    return layer


def patchify(images: Any, architecture: VitArchitecture) -> Any:
    """Split (B, height, width, 3) images into (B, N, patch * patch * 3), in raster order."""
    (rows, columns), patch = architecture.grid, architecture.patch
    images = images[:, : rows * patch, : columns * patch]
    cells = ops.reshape(images, (-1, rows, patch, columns, patch * 3))
    return ops.reshape(ops.transpose(cells, (0, 1, 3, 2, 4)), (-1, rows * columns, patch**2 * 3))


class Block(keras.layers.Layer):  # type: ignore[name-defined]
    def __init__(self, architecture: VitArchitecture, dtype: Any) -> None:
        super().__init__(dtype=dtype)
        self.architecture = architecture
        width, hidden = architecture.width, architecture.hidden
        self.attention_norm = layer_norm(architecture, dtype)
        self.query, self.key, self.value, self.mix = (dense(width, width, dtype) for _ in range(4))
        self.mlp_norm = layer_norm(architecture, dtype)
        expanded = 2 * hidden if architecture.activation == "swiglu" else hidden
        self.expand = dense(width, expanded, dtype)
        self.shrink = dense(hidden, width, dtype)
        self.built = True

    def call(self, tokens: Any, class_token_only: bool = False) -> Any:
        """Map (B, T, W) to (B, T, W), or to (B, 1, W) if only the class token is needed."""
        normed = self.attention_norm(tokens)
        query = normed[:, :1] if class_token_only else normed
        tokens = (tokens[:, :1] if class_token_only else tokens) + self._attend(query, normed)
        return tokens + self.shrink(self._activate(self.expand(self.mlp_norm(tokens))))

    def _attend(self, query: Any, key_value: Any) -> Any:
        width, heads = self.architecture.width, self.architecture.heads

        def split_heads(values: Any) -> Any:  # (B, T, W) -> (B, H, T, W / H)
            split = ops.reshape(values, (-1, values.shape[1], heads, width // heads))
            return ops.transpose(split, (0, 2, 1, 3))

        q = split_heads(self.query(query)) * (width // heads) ** -0.5
        k, v = split_heads(self.key(key_value)), split_heads(self.value(key_value))
        weights = ops.softmax(ops.matmul(q, ops.transpose(k, (0, 1, 3, 2))))
        attended = ops.transpose(ops.matmul(weights, v), (0, 2, 1, 3))
        return self.mix(ops.reshape(attended, (-1, query.shape[1], width)))

    def _activate(self, hidden: Any) -> Any:
        if self.architecture.activation == "swiglu":
            gate, values = ops.split(hidden, 2, axis=-1)
            return ops.silu(gate) * values
        return ops.gelu(hidden, approximate=self.architecture.activation == "gelu_tanh")


class Vit(keras.Model):  # type: ignore[name-defined]
    def __init__(self, architecture: VitArchitecture, dtype: str = "float32") -> None:
        super().__init__(dtype=dtype)
        self.architecture = architecture
        width = architecture.width
        self.embed = dense(architecture.patch**2 * 3, width, dtype)
        self.class_token = self.add_weight((1, 1, width), "zeros", name="class_token")
        self.positions = self.add_weight((architecture.patches, width), "zeros", trainable=False)
        self.blocks = [Block(architecture, dtype) for _ in range(architecture.depth)]
        self.norm = layer_norm(architecture, dtype)
        self.built = True

    def call(self, patches: Any, visible: Any = None, class_token_only: bool = False) -> Any:
        """Map (B, N, pixels) to (B, 1 + N, W). `visible` (B, n) selects the patches to keep."""
        tokens = self.embed(patches) + self.positions
        if visible is not None:
            tokens = ops.take_along_axis(tokens, visible[..., None], axis=1)
        tokens = ops.concatenate([ops.zeros_like(tokens[:, :1]) + self.class_token, tokens], axis=1)
        for block in self.blocks:
            tokens = block(tokens, class_token_only=class_token_only and block is self.blocks[-1])
        return self.norm(tokens)

    def encode(self, images: Any, outputs: Collection[str]) -> dict[str, Any]:
        """Return the named outputs without masking. `cls` is free, so it is always included."""
        wanted = {"cls", *outputs}
        tokens = self(patchify(images, self.architecture), class_token_only=wanted == {"cls"})
        tokens = ops.cast(tokens, "float32")
        patches = tokens[:, 1:]
        available = {"cls": tokens[:, 0], "mean": ops.mean(patches, 1), "tokens": patches}
        return {name: available[name] for name in wanted}
