"""Makes a `Model` of any TensorFlow computation, with settings that suit the device."""

from collections.abc import Callable
from typing import Any

from latentry.encoders.batching import Model
from latentry.support.imports import import_tensorflow
from latentry.support.threads import cores

_GPU_BATCH = 128


def sees_gpu() -> bool:
    return bool(import_tensorflow().config.get_visible_devices("GPU"))


def graph_model(forward: Callable[[Any], Any], size: tuple[int, int], cpu_batch: int) -> Model:
    """On a CPU, small batches on every core at once beat one large batch on all of them."""
    tf = import_tensorflow()
    # Traced at the first batch, so that a model's complaint about its input is reported as such.
    signature = [tf.TensorSpec((None, *size, 3), tf.float32)]
    graph = tf.function(forward, input_signature=signature, autograph=False)

    def run(images: Any) -> Any:
        outputs = graph(tf.constant(images))
        return tuple(outputs) if isinstance(outputs, list) else outputs

    return Model(run, _GPU_BATCH) if sees_gpu() else Model(run, cpu_batch, cores())
