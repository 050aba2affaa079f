"""A diffusers autoencoder, as an encoder of the unscaled `mean` and any `std`."""

import sys
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from latentry.encoders.backend import check_step
from latentry.encoders.batching import LoadedModel
from latentry.encoders.devices import best_torch_device
from latentry.encoders.file_backend import ModelDescription
from latentry.encoders.huggingface import library
from latentry.encoders.huggingface.adapters import apply_adapter
from latentry.encoders.huggingface.repository import Repository, Settings
from latentry.encoders.huggingface.unused import check_unused
from latentry.encoders.huggingface.weights import weights_digest
from latentry.encoders.torch_model import inference, library_model
from latentry.errors import SpecError
from latentry.schemas.checkpoint import Checkpoint, VaeSettings
from latentry.schemas.recipe import (
    NORMALIZATIONS,
    Normalization,
    NormalizationName,
    Preprocess,
    Recipe,
)
from latentry.support.digests import digest_values
from latentry.support.messages import some
from latentry.support.threads import cores

_DEFAULT_SIZE = 256  # a config's sample_size is often that of a latent, or of training crops
_TRIAL_SIZE = 128
# Activations take about 2 kB a pixel, so batches are small.
_GPU_BATCH = 8
_CPU_PIXELS = 256 * 256


@dataclass(frozen=True)
class _Convention:
    """What an autoencoder's pipelines do around it, which its config does not say."""

    pixels: NormalizationName = "symmetric"
    has_time_axis: bool = False
    scales_itself: bool = False


_IMAGE, _VIDEO = _Convention(), _Convention(has_time_axis=True)
_CONVENTIONS = {
    "AutoencoderKL": _IMAGE,
    "AsymmetricAutoencoderKL": _IMAGE,
    "AutoencoderDC": _IMAGE,
    "AutoencoderTiny": _IMAGE,
    "AutoencoderKLFlux2": _IMAGE,
    "AutoencoderKLHunyuanImage": _IMAGE,
    "AutoencoderKLKVAE": _IMAGE,
    "AutoencoderKLQwenImage": _VIDEO,
    "AutoencoderKLQwenImage21": _VIDEO,
    "AutoencoderKLWan": _VIDEO,
    "AutoencoderKLHunyuanImageRefiner": _VIDEO,
    "AutoencoderKLHunyuanVideo": _VIDEO,
    "AutoencoderKLMiniMaxH3Image": _Convention("imagenet"),
    "AutoencoderKLPImageOSS": _Convention("imagenet", has_time_axis=True),
    "AutoencoderRAE": _Convention("unit", scales_itself=True),
}


def check_architecture(config: Settings) -> None:
    if (name := config["_class_name"]) not in _CONVENTIONS:
        raise SpecError(
            f"{name} is not an autoencoder whose pixel values and scaling Latentry knows. Those "
            f"are {', '.join(_CONVENTIONS)}. {library.OWN_WRAPPER}"
        )


def describe(folder: Path, config: Settings, choices: Preprocess) -> ModelDescription:
    vae = _Autoencoder(folder)
    check_unused(vae.unused, dict(vae.model.named_children()), config)
    fixed_size = vae.config.get("encoder_input_size")
    pixels = Normalization(**NORMALIZATIONS[vae.convention.pixels])
    own = Recipe(size=fixed_size or _DEFAULT_SIZE, filter="lanczos", normalize=pixels)
    recipe, side = own.with_choices(choices), fixed_size or _TRIAL_SIZE
    with (
        library.explaining("The autoencoder fails on an RGB image"),
        inference(vae.model, "float32"),
    ):
        latent = vae.encode(sys.modules["torch"].zeros(1, 3, side, side))["mean"]
    mean, std = np.array(recipe.normalize.mean), np.array(recipe.normalize.std)
    settings = VaeSettings(
        **vae.scaling(),
        pixel_range=(((0 - mean) / std).min(), ((255 - mean) / std).max()),
        downsampling=side // latent.shape[-1],
    )
    if any(side % settings.step for side in recipe.size):
        raise SpecError(f"This VAE takes sides that are multiples of {settings.step}. Change size.")
    class_name = {config["_class_name"]} - {"AutoencoderKL"}  # leave it out, to keep its digests
    return ModelDescription(
        content=digest_values(*weights_digest(folder), library.computation(config), *class_name),
        recipe=recipe,
        vae=settings,
        channels_first=True,
        libraries=("torch", "diffusers"),
    )


def load(checkpoint: Checkpoint, folder: Path, step: int | None) -> LoadedModel:
    assert checkpoint.vae
    check_step(step, checkpoint.vae.step, checkpoint)
    vae, torch, device = _Autoencoder(folder), sys.modules["torch"], best_torch_device()
    # The others keep state between frames, or have 3D weights.
    is_plain = device == "cpu" and type(vae.model).__name__ in (
        "AutoencoderKL",
        "AutoencoderKLFlux2",
    )
    # oneDNN's convolutions are faster with the channels last in memory.
    layout = torch.channels_last if is_plain else torch.preserve_format
    torch.nn.Module.to(vae.model, device, memory_format=layout)

    def decode(latents: Any) -> Any:
        with inference(vae.model, "float32"):
            images = vae.decode(torch.tensor(latents, dtype=torch.float32, device=device))
            return images.permute(0, 2, 3, 1).cpu().numpy()

    model = library_model(vae.model, lambda images: vae.encode(images.to(memory_format=layout)))
    if device != "cpu":
        return replace(model, decode=decode, batch_size=_GPU_BATCH)
    model = replace(model, decode=decode, batch_size=1, batch_pixels=_CPU_PIXELS)
    # A second batch keeps the cores busy during the first one's serial steps.
    return replace(model, threads=min(cores(), 2), turn=nullcontext()) if is_plain else model


class _Autoencoder:
    """Wraps any supported autoencoder, so that its RGB images and its latents are NCHW."""

    def __init__(self, folder: Path) -> None:
        check_architecture(config := Repository(str(folder)).config())
        name = config["_class_name"]
        with (
            library.quiet("diffusers", "A VAE") as diffusers,
            library.explaining("diffusers cannot load the VAE"),
        ):
            model, report = getattr(diffusers, name).from_pretrained(
                folder, local_files_only=True, use_safetensors=True, output_loading_info=True
            )
        if missing := sorted(report["missing_keys"]):
            raise SpecError(
                f"The VAE's files lack weights, which would be random: {some(missing, 3)}."
            )
        apply_adapter(model, folder)
        self.model, self.config, self.convention = model.eval(), model.config, _CONVENTIONS[name]
        self.unused = sorted(report["unexpected_keys"])

    def encode(self, images: Any) -> dict[str, Any]:
        if self.config.get("in_channels") == 4:  # RGBA, so make them opaque
            images = sys.modules["torch"].cat([images, images[:, :1] * 0 + 1], 1)
        (result,) = self.model.encode(self._with_time(images), return_dict=False)
        is_distribution = hasattr(result, "logvar")
        named = {"mean": result.mean, "std": result.std} if is_distribution else {"mean": result}
        return {name: self._without_time(values) for name, values in named.items()}

    def decode(self, latents: Any) -> Any:
        (images,) = self.model.decode(self._with_time(latents), return_dict=False)
        return self._without_time(images)[:, :3]

    def scaling(self) -> Settings:
        """Return the `scale`, `shift` and `patch` with which its pipelines prepare a latent."""
        config = {} if self.convention.scales_itself else self.config
        if "batch_norm_eps" in config:  # Flux 2 standardises each value of a 2 x 2 patch
            std = (self.model.bn.running_var + config["batch_norm_eps"]).sqrt()
            shift = self.model.bn.running_mean.tolist()
            return {"scale": (1 / std).tolist(), "shift": shift, "patch": 2}
        std, shift = (
            np.array(values, float).reshape(-1)
            for values in (
                config.get("latents_std") or 1,
                config.get("latents_mean") or config.get("shift_factor") or 0,
            )
        )
        return {"scale": (config.get("scaling_factor") or 1) / std, "shift": shift}

    def _with_time(self, batch: Any) -> Any:
        return batch[:, :, None] if self.convention.has_time_axis else batch

    def _without_time(self, batch: Any) -> Any:
        return batch[:, :, 0] if self.convention.has_time_axis else batch
