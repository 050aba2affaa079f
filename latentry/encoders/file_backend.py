"""The base class for encoders that are saved in files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import Field, JsonValue

from latentry.encoders.backend import (
    DEFAULT_SIZE,
    Backend,
    LoadOptions,
    NewCheckpoint,
    Observation,
    channel_axes,
)
from latentry.encoders.model_cache import cache_model
from latentry.encoders.probe import (
    LOAD_TOLERANCE,
    PROBE_FILE,
    first_outputs,
    matches,
    output_types,
    probe_bytes,
    probe_input,
)
from latentry.errors import LatentryError, SpecError
from latentry.schemas.base import Model
from latentry.schemas.checkpoint import Checkpoint, PromptSettings, VaeSettings, VitArchitecture
from latentry.schemas.project import EncoderSpec, FileSpec
from latentry.schemas.recipe import Normalization, Preprocess, Recipe
from latentry.store.caches import Cache
from latentry.store.fs import Location, locate
from latentry.store.layout import Store
from latentry.store.stamps import file_digests
from latentry.support.digests import digest_values
from latentry.support.progress import log

PICKLE_ADVICE = (
    "is a pickle, which could run code, so it is never loaded. Export the model as safetensors "
    "or ONNX, or load it yourself in a py: encoder."
)

_SELECTION_REVISION = 1  # increase it when `files` starts to take more of a repository

Files = dict[str, Location]  # keyed by file name in the checkpoint


class HubUnreachableError(LatentryError):
    """A file may be on the hub, but is not in its cache."""


class ModelDescription(Model):
    """What was learnt by reading a model's files. It is cached until the files change."""

    content: str  # a digest of the weights and the computation, whatever file they came in
    recipe: Recipe
    architecture: VitArchitecture | None = None
    vae: VaeSettings | None = None
    max_tokens: int | None = None
    prompts: PromptSettings | None = None
    entry: str | None = None
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    channels_first: bool = False  # in its feature maps
    libraries: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        return digest_values(self.content, self.architecture, self.recipe)


class FileBackend(Backend):
    """A backend for a model that is saved in files.

    A subclass sets `kind`, `usage` and `suffixes`, and defines `load`. The defaults suit a single
    file that is identified by its bytes and takes any input size. Any further keys in its `spec`
    are part of the digest, and `load` finds them in `checkpoint.settings`.
    """

    spec: type[EncoderSpec] = FileSpec
    suffixes: tuple[str, ...] = ()
    revision = 2  # increase it when a fix changes what `describe` returns
    needs_normalize = False  # whether its files leave open what pixel values a model takes

    def match(self, reference: Any) -> dict[str, Any] | None:
        is_match = isinstance(reference, str) and reference.lower().endswith(self.suffixes)
        return {"path": reference} if is_match else None

    def commit(self, store: Store, name: str, spec: Any) -> str | None:
        """Return the commit that the encoder is pinned to, if it is fetched from a hub."""
        return None

    def files(self, spec: Any, commit: str | None) -> Files:
        """Return the files to copy into the checkpoint."""
        return {f"model{self.suffixes[0]}": existing(spec.path)}

    def convert(self, folder: Path) -> None:
        """Replace any of the copied files that should not be loaded or stored as they are."""

    def describe(self, spec: Any, folder: Path, digests: dict[str, str]) -> ModelDescription:
        """Identify the model whose files are in `folder`, and find its recipe."""
        recipe = Recipe(size=DEFAULT_SIZE).with_choices(spec.preprocess)
        settings = spec.model_dump(mode="json", exclude=set(FileSpec.model_fields))
        changed = {k: v for k, v in settings.items() if v != self.spec.model_fields[k].default}
        content = digest_values(digests, changed or None)
        return ModelDescription(content=content, recipe=recipe, settings=settings)

    def scales_input(self, spec: Any, folder: Path, images: Any) -> bool:
        """With `needs_normalize`, return whether the model plainly takes these, in 0..255."""
        return False

    def observe(
        self, store: Store, name: str, spec: Any, recipe: Recipe | None = None
    ) -> Observation:
        """Identify the model. A `recipe` replaces the one that its files and the spec give."""
        digests = file_digests(store, self.files(spec, None)) if spec.path else {}
        commit = self.commit(store, name, spec)
        description = self._description(store, name, spec, digests, commit)
        description = description.model_copy(update={"recipe": recipe or description.recipe})
        digest = description.digest

        def with_axes(checkpoint: Checkpoint) -> Checkpoint:
            given = getattr(spec, "channel_axis", None)
            axes = channel_axes(
                given, checkpoint.outputs, description.channels_first, checkpoint.recipe.size
            )
            return checkpoint.model_copy(update={"channel_axes": axes})

        def checkpoint() -> Checkpoint | NewCheckpoint:
            if stored := store.checkpoints(name).reuse(digest, spec):
                return with_axes(stored)
            draft = Checkpoint(
                name=name,
                version="",
                digest=digest,
                notes=spec.notes,
                kind=self.kind,
                origin=spec.path or f"hf:{spec.repo}",
                outputs={},
                commit=commit,
                selection=self._selection(spec),
                **dict(description),  # a checkpoint ignores `content` and `channels_first`
            )
            with self._copied(files := self.files(spec, commit)) as folder:
                model = self.load(draft, folder, LoadOptions())
                contents: dict[str, Location | bytes] = {
                    path: files.get(path) or (folder / path).read_bytes()
                    for path, _ in locate(folder).walk()
                }
            probe = first_outputs(model, draft.recipe)
            contents[PROBE_FILE] = stored_probe = probe_bytes(probe)
            if not matches(first_outputs(model, draft.recipe), stored_probe, LOAD_TOLERANCE):
                raise SpecError(
                    f"{draft.origin} is random: it gives different outputs each time for the same "
                    "images. Export it in inference mode, with a VAE's mean instead of a sample."
                )
            outputs = draft.architecture.outputs if draft.architecture else output_types(probe)
            draft = with_axes(draft.model_copy(update={"outputs": outputs}))
            cache_model(draft, LoadOptions(), model)
            return NewCheckpoint(draft, spec.version, contents, digests)

        def scales_input() -> bool:
            with self._copied(self.files(spec, commit)) as folder:
                return self.scales_input(spec, folder, probe_input(description.recipe))

        return Observation(
            digest, checkpoint, "model" if self.needs_normalize else None, scales_input
        )

    def stamp(self, store: Store, spec: Any) -> object:
        return spec.path and (
            locate(spec.path).stat() or dict(locate(spec.path).walk(hidden=False))
        )

    def _description(
        self, store: Store, name: str, spec: Any, digests: dict[str, str], commit: str | None
    ) -> ModelDescription:
        checkpoints, wanted = (
            store.checkpoints(name),
            (self.kind, f"hf:{spec.repo}" if commit else ""),
        )

        def imported() -> list[Checkpoint]:
            return [
                c
                for c in checkpoints.newest_first()
                if (c.kind, c.origin, c.commit) == (*wanted, commit)
            ]

        def describe() -> bytes:
            # A hub's model is read from its checkpoint if it has one, so no network is needed.
            same = [c for c in imported() if c.selection == self._selection(spec)]
            files = checkpoints.local(same[0]) if same else self._copied(self.files(spec, commit))
            with files as folder:
                return self.describe(spec, folder, digests).model_dump_json().encode()

        settings = spec.model_copy(update={"path": None, "notes": "", "version": None})
        entry = Cache.DESCRIPTIONS.file(store, self.kind, self.revision, settings, digests, commit)
        try:
            return ModelDescription.model_validate_json(entry.get_or_create(describe))
        except HubUnreachableError:
            if not (older := [c for c in imported() if not c.selection]):
                raise
            log.warning(
                f"Cannot reach the hub to see whether {older[0].ref} is all of {spec.repo}."
            )
            with checkpoints.local(older[0]) as folder:  # not cached, so the hub is asked again
                return self.describe(spec, folder, digests)

    def _selection(self, spec: Any) -> str:
        """Return a digest of the rules by which `files` chooses among a repository's files."""
        return digest_values(_SELECTION_REVISION, getattr(spec, "plain", False))

    @contextmanager
    def _copied(self, files: Files) -> Iterator[Path]:
        """Copy the files to a temporary folder, because ONNX Runtime rejects linked weights."""
        with TemporaryDirectory() as folder:
            for name, file in files.items():
                locate(Path(folder, name)).copy_from(file)
            self.convert(Path(folder))
            yield Path(folder)


def existing(path: str) -> Location:
    """Locate a file or folder of an encoder, or raise if it does not exist."""
    location = locate(path)
    if not (location.is_file() or location.is_dir()):
        raise SpecError(f"The encoder path {location} does not exist. Check the path.")
    return location


def recipe_for_input(
    shape: Sequence[object], dtype: str, choices: Preprocess, model: object
) -> Recipe:
    """Return the recipe for a model whose input has this NHWC shape and this type.

    A dimension that is not a positive integer is treated as dynamic.
    """
    sides = [side if isinstance(side, int) and side > 0 else None for side in shape]
    if len(sides) != 4 or sides[3] not in (3, None):
        raise SpecError(
            f"{model} takes inputs of shape {tuple(sides)}, which is not a batch of RGB images. "
            "Wrap it in a py: encoder that converts them."
        )
    requested = choices.size or DEFAULT_SIZE
    size = (sides[1] or requested[0], sides[2] or requested[1])
    if choices.size and size != choices.size:
        raise SpecError(
            f"{model} takes images of size {size[0]}x{size[1]}, not {requested[0]}x{requested[1]}. "
            "Remove the size option."
        )
    if "int" in dtype and choices.normalize not in (None, Normalization()):
        raise SpecError(
            f"{model} takes {dtype} pixels, which cannot hold normalised values. Remove normalize: "
            "such a model normalises them itself."
        )
    return Recipe(size=size).with_choices(choices)
