"""The cache of converted models, with which a run imports neither TensorFlow nor PyTorch."""

from dataclasses import dataclass
from importlib import metadata

from latentry.encoders.openvino.ir import GRAPH, WEIGHTS, Files
from latentry.schemas.latent_key import OUTPUT_REVISION, LatentKey
from latentry.store.caches import Cache
from latentry.store.file_cache import CachedFile
from latentry.store.layout import Store

FAILURE = "failure"  # the entry with the reason that a model could not be converted


def installed_version() -> str | None:
    """Return OpenVINO's version, without the time that importing it takes."""
    return next((package.version for package in metadata.distributions(name="openvino")), None)


@dataclass(frozen=True)
class CachedConversion:
    store: Store
    key: LatentKey

    def failed(self) -> bool:
        return self._entry(FAILURE).get() is not None

    def files(self) -> Files | None:
        """Return the IR's files, unless one is missing or damaged."""
        graph, weights = self._entry(GRAPH).get(), self._entry(WEIGHTS).get()
        return None if graph is None or weights is None else {GRAPH: graph, WEIGHTS: weights}

    def save(self, files: Files) -> None:
        self._entry(FAILURE).location.remove()
        for name, data in files.items():
            self._entry(name).put(data)

    def _entry(self, name: str) -> CachedFile:
        model = self.key.checkpoint.digest, self.key.output, OUTPUT_REVISION
        return Cache.MODELS.file(self.store, *model, installed_version(), name)
