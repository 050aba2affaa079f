"""The registry of backends, one for each kind of encoder."""

from latentry.encoders.backend import Backend, Observation
from latentry.encoders.backends.function import FunctionBackend
from latentry.encoders.backends.huggingface import HuggingFaceBackend, HuggingFaceTextBackend
from latentry.encoders.backends.keras import KerasBackend
from latentry.encoders.backends.mae import MaeBackend
from latentry.encoders.backends.onnx import OnnxBackend
from latentry.encoders.backends.saved_model import SavedModelBackend
from latentry.encoders.backends.stored import StoredBackend
from latentry.errors import LatentryError
from latentry.schemas.project import ENCODER_SPECS, EncoderSpec
from latentry.store.layout import Store

BACKENDS: dict[str, Backend] = {}


def register(*backends: Backend) -> None:
    """Add kinds of encoder. A reference goes to the first backend that matches it."""
    for backend in backends:
        BACKENDS[backend.kind], ENCODER_SPECS[backend.kind] = backend, backend.spec


register(
    MaeBackend(),
    FunctionBackend(),
    StoredBackend(),
    SavedModelBackend(),
    HuggingFaceBackend(),
    HuggingFaceTextBackend(),
    KerasBackend(),
    OnnxBackend(),
)


def backend_for(kind: str) -> Backend:
    if kind not in BACKENDS:
        raise LatentryError(f"Unknown encoder kind {kind!r}. Upgrade Latentry.")
    return BACKENDS[kind]


def observe(store: Store, name: str, spec: EncoderSpec) -> Observation:
    return backend_for(spec.kind).observe(store, name, spec)
