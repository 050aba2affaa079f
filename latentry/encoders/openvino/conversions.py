"""The cache of converted models, with which a run imports neither TensorFlow nor PyTorch."""

from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata

from pydantic import Field

from latentry.encoders.openvino.ir import Files
from latentry.errors import DamagedError
from latentry.schemas.base import Stored
from latentry.schemas.latent_key import OUTPUT_REVISION, LatentKey
from latentry.store.documents import parse_stored
from latentry.store.fs import Location
from latentry.store.layout import Store
from latentry.support.digests import digest_bytes, digest_values


def installed_version() -> str | None:
    """Return OpenVINO's version, without the time that importing it takes."""
    return next((package.version for package in metadata.distributions(name="openvino")), None)


class Conversion(Stored):
    """The outcome of converting a model. It is written last, so an entry is whole or absent."""

    document_kind = "cache"

    digests: dict[str, str] = Field(default_factory=dict)  # of the IR's files
    failure: str | None = None


@dataclass(frozen=True)
class CachedConversion:
    store: Store
    key: LatentKey

    def exists(self) -> bool:
        return bool(self._outcome().digests)

    def failed(self) -> bool:
        return self._outcome().failure is not None

    def files(self) -> Files | None:
        """Return the IR's files, unless there are none or they are damaged."""
        if not (digests := self._outcome().digests):
            return None
        with suppress(FileNotFoundError):
            files = {name: self._file(name).read() for name in digests}
            if digests == {name: digest_bytes(data) for name, data in files.items()}:
                return files
        return None

    def save(self, files: Files, failure: str | None = None) -> None:
        for name, data in files.items():
            self._file(name).write(data)
        digests = {name: digest_bytes(data) for name, data in files.items()}
        outcome = Conversion(digests=digests, failure=failure)
        self._file("json").write(outcome.model_dump_json().encode())

    def _outcome(self) -> Conversion:
        with suppress(FileNotFoundError, DamagedError):
            return parse_stored(Conversion, (file := self._file("json")).read(), file)
        return Conversion()

    def _file(self, name: str) -> Location:
        model = self.key.checkpoint.digest, self.key.output, OUTPUT_REVISION
        stem = digest_values(*model, installed_version())
        return self.store.cache / "models" / f"{stem}.{name.rpartition('.')[2]}"
