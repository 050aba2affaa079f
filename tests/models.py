"""Tiny models and odd-sized photos for the tests of encoders. Nothing here needs PyTorch."""

import json
import math
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image

from latentry.support.imports import import_keras
from support import by_id, encode, picture

SIZES = [(97, 64), (70, 131), (80, 80), (45, 58), (26, 19), (203, 150)]  # width, height
SQUARE = {"size": {"height": 16, "width": 16}}
LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
LAYERS |= {"num_attention_heads": 2}
VIT = LAYERS | {"image_size": 32, "patch_size": 8}


def photos(folder="photos", sizes=SIZES):
    """Images with fine detail, so that a shifted crop or another filter shows. Returns paths."""
    Path(folder).mkdir(exist_ok=True)
    paths = [Path(folder, f"{seed}.png") for seed in range(len(sizes))]
    for seed, (path, size) in enumerate(zip(paths, sizes, strict=True)):
        grain = np.random.default_rng(seed).integers(0, 64, (*size[::-1], 3), np.uint8)
        Image.fromarray(np.asarray(picture(seed).resize(size)) // 4 * 3 + grain).save(path)
    return paths


def cut(path, size, offset=None, flip=False, resample=Image.BICUBIC):
    """An image scaled to cover a size, flipped, and cropped at an offset or in the centre.

    Unlike Latentry, it ignores a colour profile.
    """
    image, (height, width) = Image.open(path).convert("RGB"), size
    scale = max(width / image.width, height / image.height)
    pixels = np.asarray(image.resize([round(side * scale) for side in image.size], resample))
    top, left = (np.array(pixels.shape[:2]) - size) // 2 if offset is None else offset
    return pixels[:, :: -1 if flip else 1][top : top + height, left : left + width]


def across_then_down(image, size, resample=None, resize=Image.Image.resize, **options):
    """Pillow's resize before version 13, whose pixels Latentry keeps."""
    return resize(resize(image, (size[0], image.height), resample), size, resample, **options)


def blocks(images):
    """An encoder for any size: the mean colour of each 4 x 4 pixels, channels first."""
    count, height, width, _ = images.shape
    means = images.reshape(count, height // 4, 4, width // 4, 4, 3).mean((2, 4), dtype="float32")
    return means.transpose(0, 3, 1, 2)


def in_buckets(source="photos", name="photos", **options):
    """Encode with `blocks`. Returns the latents, and what the run did."""
    defaults = {"size": None, "buckets": 32, "bucket_step": 8, "channel_axis": 0, "encoder": blocks}
    return encode(source, name=name, **defaults | options)


def stored(latents, paths):
    """The latents of these files, in their order."""
    rows = [by_id(latents)[path.name] for path in paths]
    if isinstance(rows[0], dict):
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    return np.stack(rows)


def lowest_cosine(first, second):
    first, second = (np.asarray(x, np.float64).reshape(len(x), -1) for x in (first, second))
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return ((first * second).sum(1) / lengths).min()


def vit_weights():
    """A one-block ViT for 16 x 16 images, with the hub's names and the same values everywhere."""
    block, width = "encoder.layer.0", 8
    layers = {
        "embeddings.patch_embeddings.projection": (width, 3, 4, 4),
        **{f"{block}.attention.attention.{n}": (width, width) for n in ("query", "key", "value")},
        f"{block}.attention.output.dense": (width, width),
        f"{block}.intermediate.dense": (16, width),
        f"{block}.output.dense": (width, 16),
        **{f"{block}.layernorm_{name}": (width,) for name in ("before", "after")},
        "layernorm": (width,),
    }
    shapes = {"embeddings.cls_token": (1, 1, 8), "embeddings.position_embeddings": (1, 17, 8)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return {
        name: np.float32((np.arange(math.prod(shape)) + seed) ** 3 % 61 - 30).reshape(shape) / 64
        for seed, (name, shape) in enumerate(shapes.items())
    }


def vit_folder(folder="vit", processor=SQUARE, weights=None, **config):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    shape = {"image_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps({"model_type": "vit", **shape, **config}))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    safetensors.numpy.save_file(weights or vit_weights(), folder / "model.safetensors")
    return folder


def transfer_model():
    """A backbone inside a functional model, as transfer learning makes. Returns both."""
    keras = import_keras()
    layers, inner, outer = keras.layers, keras.Input((16, 16, 3)), keras.Input((16, 16, 3))
    features = layers.GlobalAveragePooling2D(name="pool")(layers.Conv2D(4, 3, name="conv")(inner))
    backbone = keras.Model(inner, features, name="backbone")
    head = layers.Dense(2, name="head")(backbone(layers.Rescaling(1 / 255)(outer)))
    return keras.Model(outer, head), backbone
