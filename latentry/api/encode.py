"""`latentry.encode`: build a latent set in one call, with no project file."""

import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, Literal, NamedTuple, overload

from latentry.api.like_release import like_release
from latentry.api.run import forecast_set, run_set
from latentry.api.summary import report_outcome
from latentry.dataset.latents import Latents
from latentry.errors import FULL_DISK, DamagedError, LatentryError, SpecError
from latentry.pipeline.release.hold import last_settings
from latentry.project.file import AnyPath
from latentry.project.loading import clashes, declared_project, stored_set, stored_spec_bytes
from latentry.project.options import project_from_options, settings_left_out
from latentry.schemas import Project, Published
from latentry.schemas.base import check_set_name
from latentry.schemas.forecast import Forecast
from latentry.schemas.project import ComputeSpec
from latentry.schemas.settings import describe_setting, settings_of
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.support.process_state import restoring_settings
from latentry.support.progress import messages_to, show, silenced

# These belong to a trial or to the machine.
_MAY_BE_LEFT_OUT = ("limit", "batch_size", "runtime", "keep_tensors", "auto_update", "allow_pickle")


@overload
def encode(
    source: Any, *, name: str, encoder: Any, dry_run: Literal[True], **options: Any
) -> Forecast: ...
@overload
def encode(
    source: Any, *, name: str, encoder: Any, dry_run: Literal[False] = False, **options: Any
) -> Latents: ...
@restoring_settings()
def encode(
    source: Any,
    *,
    name: str,
    encoder: Any,
    store: AnyPath | None = None,
    quiet: bool = False,
    dry_run: bool = False,
    accept: bool = False,
    **options: Any,
) -> Latents | Forecast:
    """Encode images, publish their latents as a release, and open it.

    Calling it again encodes only new or changed images, and publishes nothing if nothing changed.
    Each call is the whole spec, and is refused if it leaves out a setting that the set has.
    `update` keeps those.

    Args:
        source: The path or URL of a folder, an archive, or an HDF5, numpy, Parquet or TFRecord
            file; a glob such as `"shards/*.tar"`; a list of paths; or images in memory: an array,
            `(images, labels)`, an iterable such as a list of PIL images or a `tf.data.Dataset`,
            or a dict of splits. `Latents.in_order` returns their latents in the order given.
        name: The set's name, in lower snake_case.
        encoder: `"hf:REPO"`, `"mae"` to train one, `"py:MODULE:FUNCTION"`,
            `"checkpoint:NAME@X.Y.Z"`, the path of a Keras, SavedModel, ONNX or Hugging Face model,
            a Keras model, a PyTorch module, or a function from a float32 NHWC batch in 0..255
            to arrays. A release, as `load` takes or returns it, gives its checkpoint and settings.
        store: A folder or URL. Defaults to `LATENTRY_STORE`, then the project file's `store`,
            then `./.latentry`.
        quiet: Print nothing. By default, progress, warnings and a summary go to standard error.
        dry_run: Encode nothing, and return a forecast with the keys of `--dry-run --json`.
        accept: Drop the settings that this call leaves out, and publish a release that is held.
        **options: The flags of `latentry encode`, with underscores, such as `size=224`,
            `normalize="imagenet"`, `output="tokens"`, `dtype="bfloat16"` or `notes="..."`.
            `weights` takes objects, such as a pytree or a PyTorch module, as well as paths.

    Returns:
        The release, as a mapping from split name to `Split`.

    Raises:
        SpecError: An argument is invalid, or names something that does not exist.
        LatentryError: The run failed, or the release was blocked or held.

    Example:
        >>> latents = latentry.encode("photos", name="photos", encoder="hf:facebook/dinov2-small")
        >>> vectors = latents["train"].to_numpy()["latent"]
    """
    project = declared_project(store=store)
    with silenced(quiet), messages_to(show):
        call = Call(project, name, dry_run, accept)
        return report_outcome(project.store, encode_set(call, source, encoder, options))


class Call(NamedTuple):
    """What `encode` and `update` were asked for, besides the set's settings."""

    project: Project  # the project file's
    name: str
    dry_run: bool
    accept: bool
    is_command: bool = False

    def spelled(self, option: str) -> str:
        """Return an option as this caller would type it."""
        return f"--{option.replace('_', '-')}" if self.is_command else f"{option}="

    def open_store(self) -> Store:
        """Return the store, unless the set is not one for these calls."""
        if check_set_name(self.name) in self.project.latents:
            raise SpecError(
                f"The project file already has a set {self.name}. Edit it there, and update it "
                f"with: latentry run {self.name}. A new set needs another name."
            )
        return Store.at(self.project.store)


def encode_set(
    call: Call, source: Any, encoder: Any, options: dict[str, Any]
) -> Published | Forecast:
    store = call.open_store()
    given = {key: value for key, value in options.items() if value is not None}
    encoder, implied = like_release(store, call.name, encoder, given)
    options = implied | given
    if not call.accept:
        _refuse_omissions(call, store, encoder, options)
    return build_set(call, source, encoder, options)


def build_set(
    call: Call, source: Any, encoder: Any, options: dict[str, Any]
) -> Published | Forecast:
    store = call.open_store()
    # Images in memory are copied into the store. The lease keeps gc away until a spec names them.
    with nullcontext() if isinstance(source, str | os.PathLike) else running(store):
        one_set = project_from_options(store, source, call.name, encoder, options)
        if call.dry_run:
            return forecast_set(_within(call.project, one_set), call.name, call.accept)
        run = partial(run_set, accept=call.accept)
        return run_and_remember(call.project, one_set, call.name, run)


def _refuse_omissions(call: Call, store: Store, encoder: Any, options: dict[str, Any]) -> None:
    """Raise if the call leaves out a setting that shaped the set's releases."""
    if not store.releases(name := call.name).versions():
        return
    stored = None
    with suppress(DamagedError, SpecError):  # this call writes it again
        stored = stored_set(store, name)
    settings = settings_of(stored, name) if stored else last_settings(store, name, {"encoder": {}})
    left_out = settings_left_out(settings, encoder, options)
    if lines := [
        f"\n  {call.spelled(key)}{' ' * call.is_command}{describe_setting(key, value)}"
        for key, value in left_out.items()
        if key not in _MAY_BE_LEFT_OUT
    ]:
        update = f"latentry update {name}" if call.is_command else f"latentry.update({name!r})"
        raise SpecError(
            f"{name} has settings that this call leaves out:{''.join(lines)}\n"
            f"To keep them, use {update} with only what changes. To publish without them, add "
            f"{'--accept' if call.is_command else 'accept=True'}."
        )


def run_and_remember(
    project: Project, one_set: Project, name: str, run: Callable[[Project, str], Published]
) -> Published:
    """Run a one-set project, and store its spec so that `run` and `ui` know the set.

    The spec is stored first, so that `latentry run` can resume after a kill.
    """
    one_set, store = _within(project, one_set), Store.at(project.store)
    store.prepare()
    file = store.specs / f"{name}.json"
    earlier = file.read() if file.is_file() else None
    file.write(stored_spec_bytes(one_set, store))
    try:
        return run(one_set, name)
    except LatentryError as error:
        if earlier and str(error) != FULL_DISK:  # a failed call must not replace a spec that worked
            file.write(earlier)
        elif isinstance(error, SpecError):
            file.remove()
        raise


def _within(project: Project, one_set: Project) -> Project:
    """Give a one-set project the store, the history and the workers of the project file."""
    if taken := clashes(project, one_set):
        raise SpecError(f"The project file already has {taken[0]}. Rename it or the new set.")
    compute = project.compute if one_set.compute == ComputeSpec() else one_set.compute
    settings = {"store": project.store, "history": project.history, "compute": compute}
    return one_set.model_copy(update=settings)
