"""Load a set's encoder on the runtime that suits it: OpenVINO, or the model's own framework."""

from latentry.encoders.backend import LoadOptions
from latentry.encoders.backends import backend_for
from latentry.encoders.batching import Encoder, LoadedModel
from latentry.encoders.loading import load_model
from latentry.encoders.model_cache import cache_model, cached_model
from latentry.encoders.openvino import ir
from latentry.encoders.openvino.conversions import CachedConversion, installed_version
from latentry.encoders.probe import (
    LOAD_TOLERANCE,
    PROBE_FILE,
    TOLERANCES,
    matches,
    probe_bytes,
    run_probe,
)
from latentry.errors import LatentryError
from latentry.schemas.latent_key import LatentKey
from latentry.schemas.project import EncoderSpec, Runtime
from latentry.store.layout import Store
from latentry.store.verification import intact_files
from latentry.support.gpus import has_gpu
from latentry.support.imports import import_openvino
from latentry.support.messages import first_line
from latentry.support.progress import log

# A tenth of validation's tolerance, because a set may mix rows from both runtimes.
_CONVERSION_TOLERANCE = TOLERANCES["float32"] / 10
_INT8_LOAD_TOLERANCE = 0.1  # saturation, on a processor without VNNI, gives over twice that


def load_encoder(
    store: Store, key: LatentKey, spec: EncoderSpec | None, batch_size: int | None, runtime: Runtime
) -> Encoder:
    key.checkpoint.check_runnable()
    model = _on_openvino(store, key, runtime) or load_model(
        store, key.checkpoint, _options(key)._replace(spec=spec), batch_size
    )
    return Encoder(model, key.recipe, batch_size, key.output, key.precision)


def converted_files(store: Store, key: LatentKey) -> ir.Files:
    """Return the IR of a float32 key's model, and convert it first if need be."""
    import_openvino()  # before the slower framework, in case it is not installed
    return CachedConversion(store, key).files() or _convert(store, key)[0]


class _ConversionError(LatentryError):
    """OpenVINO cannot convert the model, or the result gives different outputs."""


def _suits_openvino(key: LatentKey) -> bool:
    can_convert = backend_for(key.checkpoint.kind).can_convert(key.checkpoint)
    is_plain = key.precision == "float32" and not key.buckets
    return can_convert and is_plain and bool(installed_version()) and not has_gpu()


def _on_openvino(store: Store, key: LatentKey, runtime: Runtime) -> LoadedModel | None:
    """Return the model on OpenVINO, or None if its own framework is to run it."""
    if is_required := key.precision == "int8" or runtime == "openvino":
        import_openvino()
    elif runtime == "native" or not _suits_openvino(key) or CachedConversion(store, key).failed():
        return None
    try:
        if (model := _load_stored(store, key)) or not store.fills_caches:
            return model
        # The framework may have an accelerator that `has_gpu` does not know.
        native = load_model(store, key.checkpoint, _options(key))
        if is_required or (native.device.is_cpu and native.export):
            return _convert(store, key)[1]
    except _ConversionError as error:
        if is_required:
            raise
        log.info(f"{error} It runs on its own framework.")
    return None


def _load_stored(store: Store, key: LatentKey) -> LoadedModel | None:
    """Load the int8 model, or else the cached conversion if there is a sound one."""
    checkpoint, options = key.checkpoint, _openvino_options(key)
    if model := cached_model(checkpoint, options):
        return model
    if quantized := key.quantized:
        stored = intact_files(store, store.quantized_models(quantized.name), quantized)
        files: ir.Files | None = {name: stored[name].read() for name in (ir.GRAPH, ir.WEIGHTS)}
    else:
        stored = intact_files(store, store.checkpoints(checkpoint.name), checkpoint)
        files = CachedConversion(store, key).files()
    if not files:
        return None
    model = ir.compile_ir(ir.parse(files))
    tolerance = _INT8_LOAD_TOLERANCE if quantized else LOAD_TOLERANCE
    # On one thread: OpenVINO can deadlock if two make a process's first inference at once.
    if matches(run_probe(Encoder(model, checkpoint.recipe)), stored[PROBE_FILE].read(), tolerance):
        cache_model(checkpoint, options, model)
        return model
    if quantized:
        raise LatentryError(
            f"The int8 model of {checkpoint.ref} gives other outputs here than where it was "
            "calibrated. If this processor lacks VNNI, use one that has it, or set a new encoder "
            "version to calibrate on this one."
        )
    return None


def _convert(store: Store, key: LatentKey) -> tuple[ir.Files, LoadedModel]:
    """Convert the model, compare the two on the probe batch, and cache the outcome."""
    checkpoint, cached = key.checkpoint, CachedConversion(store, key)
    native = load_model(store, checkpoint, _options(key))
    if not native.export:
        raise LatentryError(
            f"OpenVINO cannot run {checkpoint.ref}: Keras models are converted only from "
            "TensorFlow, so unset KERAS_BACKEND."
        )
    expected = run_probe(Encoder(native, checkpoint.recipe))
    log.info(f"Converting {checkpoint.ref} for OpenVINO.")
    try:
        with store.checkpoints(checkpoint.name).local(checkpoint, is_checked=True) as folder:
            files = ir.convert(native, folder, checkpoint.recipe.size, list(expected))
        model = ir.compile_ir(ir.parse(files))
        outputs = run_probe(Encoder(model, checkpoint.recipe))
        if not matches(outputs, probe_bytes(expected), _CONVERSION_TOLERANCE):
            raise ValueError("its outputs on the probe batch differ")
    except (MemoryError, OSError):  # not the model's fault, so do not cache the failure
        raise
    except Exception as error:  # converters raise nearly every type
        cached.save_failure(reason := first_line(error))
        raise _ConversionError(f"OpenVINO cannot run {checkpoint.ref}: {reason}.") from error
    cached.save(files)
    cache_model(checkpoint, _openvino_options(key), model)
    return files, model


def _options(key: LatentKey) -> LoadOptions:
    return LoadOptions(key.output, key.precision, step=key.buckets.step if key.buckets else None)


def _openvino_options(key: LatentKey) -> LoadOptions:
    return _options(key)._replace(variant=key.quantized.digest if key.quantized else "openvino")
