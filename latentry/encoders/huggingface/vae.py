"""A diffusers `AutoencoderKL`, as an encoder of the unscaled `mean` and `std`."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from latentry.encoders.backend import check_step
from latentry.encoders.batching import LoadedModel
from latentry.encoders.devices import best_torch_device
from latentry.encoders.file_backend import ModelDescription
from latentry.encoders.huggingface import library
from latentry.encoders.huggingface.repository import Settings
from latentry.encoders.huggingface.weights import weights_digest
from latentry.encoders.torch_model import inference, torch_model
from latentry.errors import SpecError
from latentry.schemas.checkpoint import Checkpoint, VaeSettings
from latentry.schemas.recipe import NORMALIZATIONS, Normalization, Preprocess, Recipe
from latentry.support.digests import digest_values
from latentry.support.imports import import_extra, import_torch
from latentry.support.messages import first_line, some
from latentry.support.threads import cores

_DEFAULT_SCALE = 0.18215  # diffusers' own, which the configs of Stable Diffusion 1 rely on
_DEFAULT_SIZE = 256  # a config's sample_size is often that of a latent, or of training crops
# Activations take about 2 kB a pixel, so batches are small.
_GPU_BATCH = 8
_CPU_PIXELS = 256 * 256


def check_architecture(config: Settings) -> None:
    if (name := config["_class_name"]) != "AutoencoderKL":
        raise SpecError(
            f"Of diffusers' models only AutoencoderKL is supported, and this is {name}. Load it "
            "yourself, and pass it to latentry.encode or a py: encoder."
        )
    if (channels := config.get("in_channels", 3)) != 3:
        raise SpecError(f"The VAE takes {channels} channels, but images are given as RGB.")


def describe(folder: Path, config: Settings, choices: Preprocess) -> ModelDescription:
    check_architecture(config)
    symmetric = Normalization(**NORMALIZATIONS["symmetric"])
    own = Recipe(size=_DEFAULT_SIZE, filter="lanczos", normalize=symmetric)
    recipe = own.with_choices(choices)
    downsampling = 2 ** (len(config.get("block_out_channels", [0])) - 1)
    if any(side % downsampling for side in recipe.size):
        raise SpecError(f"This VAE takes sides that are multiples of {downsampling}. Change size.")
    mean, std = np.array(recipe.normalize.mean), np.array(recipe.normalize.std)
    settings = VaeSettings(
        scale=config.get("scaling_factor", _DEFAULT_SCALE) / _values(config, "latents_std", 1),
        shift=_values(config, "latents_mean", config.get("shift_factor") or 0),
        pixel_range=(((0 - mean) / std).min(), ((255 - mean) / std).max()),
        downsampling=downsampling,
    )
    return ModelDescription(
        content=digest_values(*weights_digest(folder), library.computation(config)),
        recipe=recipe,
        vae=settings,
        channels_first=True,
        libraries=("torch", "diffusers"),
    )


def _values(config: Settings, key: str, default: float) -> Any:
    return np.array(config.get(key) or default, float).reshape(-1)


def load(checkpoint: Checkpoint, folder: Path, step: int | None) -> LoadedModel:
    assert checkpoint.vae
    check_step(step, checkpoint.vae.downsampling, checkpoint)
    vae, torch = _read(folder), sys.modules["torch"]
    device = best_torch_device()
    # oneDNN's convolutions are faster with the channels last in memory.
    layout = torch.channels_last if device == "cpu" else torch.contiguous_format
    torch.nn.Module.to(vae, device, memory_format=layout)

    def encode(images: Any) -> dict[str, Any]:
        posterior = vae.encode(images.contiguous(memory_format=layout)).latent_dist
        return {"mean": posterior.mean, "std": posterior.std}

    def decode(latents: Any) -> Any:
        with inference(vae, "float32"):
            batch = torch.tensor(latents, dtype=torch.float32, device=vae.device)
            return vae.decode(batch).sample.permute(0, 2, 3, 1).cpu().numpy()

    model = replace(torch_model(vae, encode), decode=decode)
    if device != "cpu":
        return replace(model, batch_size=_GPU_BATCH)
    # A second batch keeps the cores busy during the first one's serial steps.
    threads = min(cores(), 2)
    return replace(
        model, batch_size=1, batch_pixels=_CPU_PIXELS, threads=threads, turn=nullcontext()
    )


def _read(folder: Path) -> Any:
    """Load the VAE, with diffusers' own log messages silenced."""
    import_torch("A VAE")
    diffusers = import_extra("diffusers", "torch", "A VAE")
    verbosity = diffusers.utils.logging.get_verbosity()
    diffusers.utils.logging.set_verbosity_error()
    try:
        vae, report = diffusers.AutoencoderKL.from_pretrained(
            folder,
            local_files_only=True,
            use_safetensors=True,
            low_cpu_mem_usage=False,
            output_loading_info=True,
        )
    except MemoryError:
        raise
    except Exception as error:  # diffusers raises nearly every type on a bad model
        raise SpecError(f"diffusers cannot load the VAE: {first_line(error)}") from None
    finally:
        diffusers.utils.logging.set_verbosity(verbosity)
    if missing := sorted(report["missing_keys"]):
        raise SpecError(f"The VAE's files lack weights, which would be random: {some(missing, 3)}.")
    return vae.eval()
