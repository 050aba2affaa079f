"""Quantise a converted model to int8, and keep it in the store."""

import io
import logging
import math
import os
import platform
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np

from latentry.encoders.batching import full_batches, model_input
from latentry.encoders.openvino import ir
from latentry.encoders.probe import PROBE_FILE, first_outputs, probe_bytes
from latentry.errors import LatentryError
from latentry.images.decode import Pixels
from latentry.schemas.checkpoint import QuantizedModel
from latentry.schemas.latent_key import LatentKey
from latentry.store.layout import Store
from latentry.support.digests import digest_bytes, digest_values
from latentry.support.imports import import_openvino
from latentry.support.messages import first_line
from latentry.support.progress import log, only_logging

CALIBRATION_IMAGES = 64

_ATTENTION = ("ScaledDotProductAttention", "Softmax")
_WITHOUT_VNNI = ("SSE41", "AVX", "AVX2", "AVX512_CORE")


def find_quantized(store: Store, key: LatentKey) -> QuantizedModel | None:
    return store.quantized_models(key.checkpoint.name).find(_source(key), None)


def quantize(
    store: Store, key: LatentKey, float32: ir.Files, images: dict[str, Pixels]
) -> QuantizedModel:
    """Calibrate an IR on images keyed by digest, and store it unless another run already has."""
    inputs, graph = model_input(np.stack(list(images.values())), key.recipe), ir.parse(float32)
    batches = list(full_batches(inputs, graph.input().shape[0]))
    try:
        files = ir.serialise(_calibrate(graph, batches))
    except (RuntimeError, ValueError) as error:
        raise LatentryError(
            f"NNCF cannot quantise {key.checkpoint.ref}: {first_line(error)}. Remove precision."
        ) from error
    draft = QuantizedModel(
        name=key.checkpoint.name,
        version="",
        digest=digest_values({name: digest_bytes(data) for name, data in files.items()}),
        origin=key.checkpoint.ref,
        source=_source(key),
        images=tuple(images),
    )
    probe = first_outputs(ir.compile_ir(ir.parse(files)), key.checkpoint.recipe)
    return store.quantized_models(draft.name).add(
        draft, files | {PROBE_FILE: probe_bytes(probe)}, None
    )


def _source(key: LatentKey) -> str:
    return digest_values(key.checkpoint.version, key.checkpoint.digest, key.output)


def _calibrate(float32: Any, batches: list[Any]) -> Any:
    with only_logging("torch.utils.cpp_extension", logging.ERROR):  # NNCF imports it
        nncf = import_openvino("nncf")
    overflow_fix = nncf.OverflowFix.DISABLE
    if _saturates():
        overflow_fix = nncf.OverflowFix.ENABLE
        log.warning(
            "VNNI was not found on this processor, so the weights get 7 bits. int8 is then less "
            "exact, and without AVX-512 it can be slower than float32."
        )
    settings = {"advanced_parameters": nncf.AdvancedQuantizationParameters(overflow_fix)}
    if any(op.get_type_name() in _ATTENTION for op in float32.get_ops()):
        settings = _transformer_settings(nncf, float32, overflow_fix)
    # Its progress bars cannot be turned off.
    with redirect_stdout(io.StringIO()), only_logging("nncf", logging.ERROR):
        return nncf.quantize(float32, nncf.Dataset(batches), subset_size=len(batches), **settings)


def _transformer_settings(nncf: Any, float32: Any, overflow_fix: Any) -> dict[str, Any]:
    """Return settings that keep a ViT's worst images close to float32, which NNCF's own do not."""
    batch = float32.input().shape[0]
    # A product for the class token alone costs nothing, and sees too few values to be calibrated.
    of_one_token = [
        op.get_friendly_name()
        for op in float32.get_ops()
        if op.get_type_name() == "MatMul" and math.prod(list(op.output(0).shape)[:-1]) == batch
    ]
    ranges = nncf.quantization.range_estimator.RangeEstimatorParametersSet
    return {
        "model_type": nncf.ModelType.TRANSFORMER,
        "ignored_scope": nncf.IgnoredScope(of_one_token, types=[_ATTENTION[0]], validate=False),
        "advanced_parameters": nncf.AdvancedQuantizationParameters(
            overflow_fix,
            disable_bias_correction=True,  # it takes long, and gains nothing here
            activations_range_estimator_params=ranges.MINMAX,
            smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=0.5),
        ),
    }


def _saturates() -> bool:
    """Return whether sums of 8-bit products may saturate, as they do on x86 without VNNI."""
    if os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in _WITHOUT_VNNI:
        return True
    with suppress(OSError):
        return platform.machine() == "x86_64" and "vnni" not in Path("/proc/cpuinfo").read_text()
    return True
