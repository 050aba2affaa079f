"""Train a masked autoencoder, resuming from a snapshot if an earlier run was killed."""

import json
import math
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy

from latentry.encoders.batching import concat_outputs, full_batches, keras_mode, model_input
from latentry.encoders.mae.data import TrainingImages, patch_orders, training_batch
from latentry.encoders.mae.model import Mae
from latentry.encoders.vit import keras, ops, patchify
from latentry.errors import LatentryError
from latentry.images.decode import Pixels
from latentry.schemas.checkpoint import TrainingSettings
from latentry.schemas.recipe import Recipe
from latentry.store.file_cache import CachedFile
from latentry.support.imports import silence_xla
from latentry.support.messages import counted, duration
from latentry.support.progress import bar, log
from latentry.support.threads import thread_map

SAVE_EVERY_SECONDS = 30

_CURVE_POINTS = 50
_HELD_OUT_POINTS = 5
_TIMED_STEPS = 5


@dataclass
class History:
    step: int = 0
    losses: list[tuple[int, float]] = field(default_factory=list)
    held_out_losses: list[tuple[int, float]] = field(default_factory=list)


class Trainer:
    def __init__(
        self, model: Mae, settings: TrainingSettings, recipe: Recipe, held_out: Pixels | None
    ) -> None:
        self.model, self.settings, self.recipe, self.held_out = model, settings, recipe, held_out
        self.architecture = model.encoder.architecture
        optimizer = _optimizer(settings)
        silence_xla()
        has_xla = keras.backend.backend() != "torch"  # whose own compiler takes minutes
        model.compile(optimizer, jit_compile=has_xla, auto_scale_loss=False)
        optimizer.build(model.trainable_variables)

    @keras_mode(training=True)
    def train(self, images: TrainingImages, snapshot: CachedFile) -> History:
        steps = self.settings.steps
        history = self._restore(snapshot)
        first, saved_at, recent, started = history.step, time.monotonic(), [], 0.0
        make_batch = partial(training_batch, images, self.settings, self.architecture.patches)
        with bar("Training", steps) as advance:
            advance(first)
            for pixels, order in thread_map(make_batch, range(first, steps), threads=1):
                recent.append(self._step(pixels, order))
                history.step += 1
                advance(1)
                if history.step == first + 1:  # the first step compiles
                    started = time.monotonic()
                elif history.step == first + 1 + _TIMED_STEPS:
                    _log_eta((time.monotonic() - started) / _TIMED_STEPS * (steps - history.step))
                if _is_due(history.step, steps, _CURVE_POINTS):
                    history.losses.append((history.step, round(float(np.mean(recent)), 5)))
                    recent.clear()
                if self.held_out is not None and _is_due(history.step, steps, _HELD_OUT_POINTS):
                    loss = float(self.predict(self.held_out)["loss"].mean())
                    history.held_out_losses.append((history.step, round(loss, 5)))
                if time.monotonic() - saved_at > SAVE_EVERY_SECONDS:
                    self._save(snapshot, history)
                    saved_at = time.monotonic()
        return history

    def predict(self, pixels: Pixels) -> dict[str, Any]:
        """Return each image's `loss`, predicted `pixels` and patch `order`, using fixed masks."""
        order = self._fixed_order(len(pixels))
        # Pad the last batch, because each new shape triggers a recompilation.
        outputs = concat_outputs(
            self.model.predict_on_batch((model_input(pixels[rows], self.recipe), order[rows]))
            for rows in full_batches(np.arange(len(pixels)), self.settings.batch_size)
        )
        return {"order": order, **{key: array[: len(pixels)] for key, array in outputs.items()}}

    def mean_image_loss(self, train: Pixels) -> float | None:
        """Return the held-out loss of a baseline that always predicts the mean training target."""
        if self.held_out is None:
            return None
        errors = np.square(self._targets(self.held_out) - self._targets(train).mean(0)).mean(-1)
        masked = self._fixed_order(len(errors))[:, self.model.visible :]
        return round(float(np.take_along_axis(errors, masked, 1).mean()), 5)

    def _targets(self, pixels: Pixels) -> Any:
        images = model_input(pixels, self.recipe)
        patches = ops.convert_to_numpy(patchify(images, self.architecture))
        if not self.settings.normalize_targets:
            return patches
        centred = patches - patches.mean(-1, keepdims=True)
        return centred / np.sqrt(patches.var(-1, keepdims=True) + 1e-6)

    def _fixed_order(self, count: int) -> Any:
        return patch_orders(np.random.default_rng(0), count, self.architecture.patches)

    def _step(self, pixels: Pixels, order: Any) -> float:
        self.model.reset_metrics()
        loss = float(self.model.train_on_batch((model_input(pixels, self.recipe), order)))
        if not math.isfinite(loss):
            raise LatentryError(
                f"Training diverged: the loss is {loss}. Lower learning_rate from "
                f"{self.settings.learning_rate:g}."
            )
        return loss

    def _variables(self) -> list[Any]:
        return [*self.model.weights, *self.model.optimizer.variables]

    def _save(self, snapshot: CachedFile, history: History) -> None:
        arrays = {str(n): np.asarray(weight.numpy()) for n, weight in enumerate(self._variables())}
        notes = np.frombuffer(json.dumps(vars(history)).encode(), np.uint8)
        snapshot.put(safetensors.numpy.save({**arrays, "notes": notes}))

    def _restore(self, snapshot: CachedFile) -> History:
        """Load the snapshot if it is intact, and return the training history so far."""
        if not (data := snapshot.get()):
            return History()
        arrays = safetensors.numpy.load(data)
        for number, variable in enumerate(self._variables()):
            variable.assign(arrays[str(number)].reshape(variable.shape))
        history = History(**json.loads(arrays["notes"].tobytes()))
        log.info(f"Resuming training after {counted(history.step, 'step')}.")
        return history


def _optimizer(settings: TrainingSettings) -> Any:
    warm_up = max(settings.steps // 20, 1)
    schedule = keras.optimizers.schedules.CosineDecay(
        initial_learning_rate=settings.learning_rate / warm_up,
        warmup_target=settings.learning_rate,
        warmup_steps=warm_up,
        decay_steps=max(settings.steps - warm_up, 1),
    )
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.05, beta_2=0.95)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta", "token"])
    if settings.precision == "mixed_float16":  # small float16 gradients would underflow
        return keras.optimizers.LossScaleOptimizer(optimizer)
    return optimizer


def _is_due(step: int, steps: int, times: int) -> bool:
    """Return whether `step` is one of `times` evenly spaced steps, the last being `steps`."""
    return step * times // steps > (step - 1) * times // steps


def _log_eta(seconds: float) -> None:
    log.info(
        f"Training will take about {duration(seconds)}. To change that, set --steps, --size, "
        "--patch, --width or --depth, or those keys in the project file."
    )
