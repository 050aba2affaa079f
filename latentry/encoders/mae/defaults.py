"""Choose the MAE settings that the user left unset, to suit the machine.

The choices depend on the core count and on whether there is a GPU, never on a timing, so that the
same seed gives the same model.
"""

from latentry.errors import SpecError
from latentry.schemas.checkpoint import TrainingSettings, VitArchitecture
from latentry.schemas.project import MaeSpec, check_patches
from latentry.support.gpus import has_gpu
from latentry.support.threads import cores

_TARGET_SECONDS = 180
_FLOPS_PER_CORE = 20e9
_FLOPS_PER_GPU = 10e12
_MAX_EPOCHS = 200
_MIN_STEPS = 100
_MAX_PATCH_BY_SIDE = {192: 16, 64: 8, 0: 4}  # for images whose shorter side is at least this


def default_size(patch: int | None) -> tuple[int, int]:
    side = 128 if has_gpu() else 64
    side = max(side // patch, 2) * patch if patch else side
    return side, side


def choose_architecture(spec: MaeSpec, size: tuple[int, int], gpu: bool) -> VitArchitecture:
    largest = next(patch for side, patch in _MAX_PATCH_BY_SIDE.items() if min(size) >= side)
    patch = spec.patch or _largest_divisor(largest, *size)
    check_patches(size, patch)
    if size == (patch, patch):
        raise SpecError(f"Patch {patch} is the whole image, so nothing can be masked. Halve it.")
    default_width = 384 if gpu else 128
    width = spec.width or (32 * spec.heads if spec.heads else default_width)
    return VitArchitecture(
        grid=(size[0] // patch, size[1] // patch),
        patch=patch,
        width=width,
        depth=spec.depth or 6,
        heads=spec.heads or _largest_divisor(max(width // 32, 2), width),
        hidden=4 * width,
    )


def choose_settings(
    spec: MaeSpec, encoder: VitArchitecture, decoder: VitArchitecture, images: int, gpu: bool
) -> TrainingSettings:
    """Fill in the training settings, with about as many steps as fit in `_TARGET_SECONDS`."""
    batch_size = min(spec.batch_size or (256 if gpu else 32), images)
    forward = _flops(encoder, 1 - spec.mask_ratio) + _flops(decoder, 1)
    budget = _TARGET_SECONDS * (_FLOPS_PER_GPU if gpu else _FLOPS_PER_CORE * cores())
    steps = min(budget / (3 * forward * batch_size), _MAX_EPOCHS * images / batch_size)
    return TrainingSettings(
        steps=spec.steps or max(int(round(steps, -2)), _MIN_STEPS),
        batch_size=batch_size,
        learning_rate=spec.learning_rate or min(0.2 / encoder.width, 3e-3),
        mask_ratio=spec.mask_ratio,
        augment=spec.augment,
        normalize_targets=spec.normalize_targets,
        precision=spec.precision,
        seed=spec.seed,
    )


def _flops(architecture: VitArchitecture, share_of_patches: float) -> float:
    tokens, width = architecture.patches * share_of_patches + 1, architecture.width
    return architecture.depth * tokens * width * (24 * width + 4 * tokens)


def _largest_divisor(limit: int, *numbers: int) -> int:
    return next(divisor for divisor in range(limit, 0, -1) if not any(n % divisor for n in numbers))
