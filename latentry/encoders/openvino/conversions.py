"""The cache of converted models, with which a run imports neither TensorFlow nor PyTorch."""

from dataclasses import dataclass
from importlib import metadata

from latentry.encoders.openvino.ir import GRAPH, WEIGHTS, Files
from latentry.schemas.latent_key import OUTPUT_REVISION, LatentKey
from latentry.store.caches import Cache
from latentry.store.file_cache import CachedFile
from latentry.store.layout import Store

# An upgrade of any of these may be what a failed conversion needed.
_LIBRARIES = ("latentry", "tensorflow", "keras", "torch", "transformers", "timm", "onnx", "numpy")


def installed_version(name: str = "openvino") -> str | None:
    """Return a library's version, without the time that importing it takes."""
    return next((package.version for package in metadata.distributions(name=name)), None)


@dataclass(frozen=True)
class CachedConversion:
    store: Store
    key: LatentKey

    def failed(self) -> bool:
        return self._failure().get() is not None

    def files(self) -> Files | None:
        """Return the IR's files, unless one is missing or damaged."""
        graph, weights = self._entry(GRAPH).get(), self._entry(WEIGHTS).get()
        return None if graph is None or weights is None else {GRAPH: graph, WEIGHTS: weights}

    def save(self, files: Files) -> None:
        self._failure().location.remove()
        for name, data in files.items():
            self._entry(name).put(data)

    def save_failure(self, reason: str) -> None:
        self._failure().put(reason.encode())

    def _failure(self) -> CachedFile:
        return self._entry(*map(installed_version, _LIBRARIES), "failure")

    def _entry(self, *name: str | None) -> CachedFile:
        model = self.key.checkpoint.digest, self.key.output, OUTPUT_REVISION
        return Cache.MODELS.file(self.store, *model, installed_version(), *name)
