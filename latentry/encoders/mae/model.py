"""A masked autoencoder (He et al., 2021). Shapes are named as in vit.py."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.encoders.vit import Block, Vit, dense, dtype_policy, keras, layer_norm, ops, patchify
from latentry.schemas.checkpoint import TrainingSettings, VitArchitecture


def decoder_architecture(encoder: VitArchitecture) -> VitArchitecture:
    heads = min(max(encoder.width // 64, 2), 16)
    sizes = {"width": 32 * heads, "heads": heads, "hidden": 128 * heads}
    return encoder.model_copy(update={**sizes, "depth": max(1, encoder.depth // 4)})


def _sine_positions(grid: tuple[int, int], width: int) -> NDArray[Any]:
    """Return (N, W) sine-cosine position embeddings.

    The sines and cosines of the row and of the column each take a quarter of the width.
    """
    # With the usual base of 10,000, most of a small grid's vector would not vary at all.
    frequencies = np.pi / 2 * (2.0 * max(grid)) ** -np.linspace(0, 1, width // 4)
    angles = np.indices(grid).reshape(2, -1, 1) * frequencies
    return np.concatenate([*np.sin(angles), *np.cos(angles)], axis=1).astype(np.float32)


class Decoder(keras.Model):
    def __init__(self, encoder: VitArchitecture, dtype: str) -> None:
        super().__init__(dtype=dtype)
        decoder = decoder_architecture(encoder)
        self.embed = dense(encoder.width, decoder.width, dtype)
        self.mask_token = self.add_weight((1, 1, decoder.width), "zeros", name="mask_token")
        self.positions = self.add_weight((decoder.patches, decoder.width), "zeros", trainable=False)
        self.blocks = [Block(decoder, dtype) for _ in range(decoder.depth)]
        self.norm = layer_norm(decoder, dtype)
        self.to_pixels = dense(decoder.width, decoder.patch**2 * 3, "float32")
        self.built = True

    def call(self, encoded: Any, order: Any) -> Any:
        """Predict the masked patches, (B, N - n, pixels) in `order`, from (B, 1 + n, W) tokens."""
        kept = encoded.shape[1] - 1
        # Attention ignores order, so the tokens stay shuffled and their positions follow them.
        positions = ops.take(self.positions, order, axis=0)
        tokens = self.embed(encoded)
        visible, masked = tokens[:, 1:] + positions[:, :kept], self.mask_token + positions[:, kept:]
        tokens = ops.concatenate([tokens[:, :1], visible, masked], axis=1)
        for block in self.blocks:
            tokens = block(tokens)
        return self.to_pixels(self.norm(tokens[:, 1 + kept :]))


class Mae(keras.Model):
    def __init__(self, architecture: VitArchitecture, settings: TrainingSettings) -> None:
        super().__init__()
        patches = architecture.patches
        self.visible = min(max(round(patches * (1 - settings.mask_ratio)), 1), patches - 1)
        self.normalize_targets = settings.normalize_targets
        self.encoder = Vit(architecture, dtype_policy(settings.precision))
        self.decoder = Decoder(architecture, dtype_policy(settings.precision))
        self.built = True

    def call(self, inputs: tuple[Any, Any]) -> dict[str, Any]:
        """Return each image's loss and the predicted pixels of its masked patches.

        `inputs` holds the images and, for each, a permutation of its patches. The first
        `self.visible` patches in the permutation are not masked.
        """
        images, order = inputs
        patches = patchify(images, self.encoder.architecture)
        predicted = self.decoder(self.encoder(patches, visible=order[:, : self.visible]), order)
        target = ops.take_along_axis(patches, order[:, self.visible :, None], axis=1)
        mean, std = 0.0, 1.0
        if self.normalize_targets:
            mean = ops.mean(target, -1, keepdims=True)
            std = ops.sqrt(ops.var(target, -1, keepdims=True) + 1e-6)
        loss = ops.mean(ops.square(predicted - (target - mean) / std), axis=(1, 2))
        return {"loss": loss, "pixels": predicted * std + mean}

    def compute_loss(self, x: Any, y: Any, y_pred: Any, *_: Any, **__: Any) -> Any:
        return ops.mean(y_pred["loss"])

    def initialize_weights(self, seed: int) -> None:
        """Initialise the weights.

        Using numpy leaves the global seeds alone and gives the same values on every device.
        """
        random = np.random.default_rng(seed)
        for weight in self.trainable_weights:
            if weight.name == "kernel":  # Glorot uniform
                weight.assign(random.uniform(-1, 1, weight.shape) * (6 / sum(weight.shape)) ** 0.5)
            elif weight.name.endswith("_token"):
                weight.assign(random.normal(0, 0.02, weight.shape))
        for part in (self.encoder, self.decoder):
            width = part.positions.shape[1]
            part.positions.assign(_sine_positions(self.encoder.architecture.grid, width))
