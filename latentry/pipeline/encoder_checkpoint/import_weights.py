"""encoder_checkpoint, for weights in files: Hugging Face, Keras, SavedModel and ONNX."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from latentry.encoders import vit_weights as pretrained
from latentry.encoders.backends import huggingface as hub
from latentry.encoders.backends import keras as keras_model
from latentry.encoders.backends import onnx as onnx_model
from latentry.encoders.backends import saved_model
from latentry.encoders.backends.base import Description, existing, recipe_for_input
from latentry.encoders.loading import load_model, remember
from latentry.encoders.probe import PROBE_FILE, probe_bytes
from latentry.errors import DamagedError, LatentryError
from latentry.pipeline.encoder_checkpoint.commit import (
    NewCheckpoint,
    first_outputs,
    output_types,
    reused,
)
from latentry.project.parsing import parse_stored
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import HuggingFaceSpec, KerasSpec, OnnxSpec, SavedModelSpec
from latentry.store.fs.location import Location, locate
from latentry.store.layout import Store
from latentry.store.stamps import file_digests
from latentry.support.digests import digest_values

FileSpec = HuggingFaceSpec | KerasSpec | SavedModelSpec | OnnxSpec


def weights_digest(store: Store, spec: FileSpec) -> str:
    return _Weights(store, spec).digest


def import_weights(store: Store, name: str, spec: FileSpec) -> Checkpoint | NewCheckpoint:
    weights = _Weights(store, spec)
    if known := store.checkpoints(name).find(weights.digest, spec.version):
        return reused(known, spec.notes)
    description = weights.description
    draft = Checkpoint(
        name=name,
        version="",
        digest=weights.digest,
        notes=spec.notes,
        kind=spec.kind,
        origin=f"hf:{weights.repo}" if weights.repo else str(spec.path),
        commit=description.commit,
        recipe=description.recipe,
        outputs={},
        architecture=description.architecture,
        entry=description.entry,
    )
    with weights.folder() as folder:
        model = load_model(draft, folder, ["cls"], "float32")
    probe = first_outputs(model, draft.recipe)
    outputs = draft.architecture.outputs if draft.architecture else output_types(probe)
    draft = draft.model_copy(update={"outputs": outputs})
    remember(draft, model)
    work = store.new_work()
    return NewCheckpoint(
        draft,
        spec.version,
        {**weights.copy_to(work), PROBE_FILE: probe_bytes(probe)},
        leftovers=work,
    )


class _Weights:
    """Describes each state of the files once. Later runs neither load nor fetch anything."""

    def __init__(self, store: Store, spec: FileSpec) -> None:
        self._store, self._spec = store, spec
        self.repo = spec.repo if isinstance(spec, HuggingFaceSpec) else None
        self._commit: str | None = None
        self._files = {} if self.repo else self._find_files()
        self._digests = file_digests(store, self._files)
        # The hub is asked again only for another revision, or another version of the encoder.
        unnamed = {"path": None, "notes": "", "version": spec.version if self.repo else None}
        state = digest_values(spec.kind, spec.model_copy(update=unnamed), self._digests)
        self.description = self._described(store.scans / f"weights-{state}.json")
        self._commit = self.description.commit

    @property
    def digest(self) -> str:
        described = self.description
        return digest_values(described.content, described.architecture, described.recipe)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """The files under the names that they get in the store."""
        self._files = self._files or self._find_files()
        with TemporaryDirectory() as folder:
            for name, file in self._files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                # Copied: ONNX Runtime refuses weights that lie behind a link.
                locate(Path(folder, name)).copy_from(file)
            yield Path(folder)

    def copy_to(self, work: Location) -> dict[str, Location]:
        """Never linked, since the user may overwrite the original in place."""
        for name, file in self._files.items():
            (work / name).copy_from(file)
            if self._digests and (work / name).digest() != self._digests[name]:
                raise LatentryError(f"{file} changed while it was being imported. Run again.")
        return {name: work / name for name in self._files}

    def _find_files(self) -> dict[str, Location]:
        match spec := self._spec:
            case HuggingFaceSpec():
                files, self._commit = hub.model_files(spec, self._commit)
                return files
            case KerasSpec():
                return {keras_model.stored_name(existing(spec.path)): existing(spec.path)}
            case SavedModelSpec():
                return saved_model.model_files(spec.path)
        return onnx_model.model_files(spec.path)

    def _described(self, memory: Location) -> Description:
        with suppress(FileNotFoundError, DamagedError):
            return parse_stored(Description, memory.read(), memory)
        with self.folder() as folder:
            description = self._describe(folder).model_copy(update={"commit": self._commit})
        memory.write(description.model_dump_json().encode())
        return description

    def _describe(self, folder: Path) -> Description:
        match spec := self._spec:
            case HuggingFaceSpec():
                return pretrained.describe(folder, spec.preprocess)
            case KerasSpec():
                model = keras_model.read_model(folder, spec.layer)
                return keras_model.describe(model, spec.preprocess, spec.layer)
            case SavedModelSpec():
                entry: str | None = spec.signature
                _, shape = saved_model.load(folder, spec.signature)
            case OnnxSpec():
                entry, (_, shape) = None, onnx_model.load(folder)
        recipe = recipe_for_input(shape, spec.preprocess, spec.path)
        return Description(content=digest_values(self._digests, entry), recipe=recipe, entry=entry)
