"""`latentry.encode`: build a latent set in one call, with no project file."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal, overload

from latentry.api.run import forecast_set, run_set
from latentry.api.summary import report_release
from latentry.dataset.latents import Latents
from latentry.errors import FULL_DISK, LatentryError, SpecError
from latentry.project.file import AnyPath
from latentry.project.loading import clashes, declared_project, stored_spec_bytes
from latentry.project.options import project_from_options
from latentry.schemas import Project, Published
from latentry.schemas.base import check_set_name
from latentry.schemas.forecast import Forecast
from latentry.schemas.project import ComputeSpec
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.support.process_state import restoring_settings
from latentry.support.progress import console, messages_to, show, silenced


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
    **options: Any,
) -> Latents | Forecast:
    """Encode images, publish their latents as a release, and open it.

    Calling it again encodes only new or changed images, and publishes nothing if nothing changed.

    Args:
        source: The path or URL of a folder, an archive, or an HDF5, numpy, Parquet or TFRecord
            file; a glob such as `"shards/*.tar"`; a list of paths; or images in memory: an array,
            `(images, labels)`, an iterable such as a list of PIL images or a `tf.data.Dataset`,
            or a dict of splits. `Latents.in_order` returns their latents in the order given.
        name: The set's name, in lower snake_case.
        encoder: `"hf:REPO"`, `"mae"` to train one, `"py:MODULE:FUNCTION"`,
            `"checkpoint:NAME@X.Y.Z"`, the path of a Keras, SavedModel, ONNX or Hugging Face model,
            a Keras model, a PyTorch module, or a function from a float32 NHWC batch in 0..255
            to arrays.
        store: A folder or URL. Defaults to `LATENTRY_STORE`, then the project file's `store`,
            then `./.latentry`.
        quiet: Print nothing. By default, progress, warnings and a summary go to standard error.
        dry_run: Encode nothing, and return a forecast with the keys of `--dry-run --json`.
        **options: The flags of `latentry encode`, with underscores, such as `size=224`,
            `normalize="imagenet"`, `output="tokens"`, `dtype="bfloat16"` or `notes="..."`.
            `weights` takes objects, such as a pytree or a PyTorch module, as well as paths.

    Returns:
        The release, as a mapping from split name to `Split`.

    Raises:
        SpecError: An argument is invalid, or names something that does not exist.
        LatentryError: The run failed, or validation blocked the release.

    Example:
        >>> latents = latentry.encode("photos", name="photos", encoder="hf:facebook/dinov2-small")
        >>> vectors = latents["train"].to_numpy()["latent"]
    """
    project = declared_project(store=store)
    with silenced(quiet), messages_to(show):
        result = encode_set(project, source, name, encoder, options, dry_run)
        if isinstance(result, Forecast):
            console().print(str(result))
            return result
        return report_release(Store.at(project.store), result)


def encode_set(
    project: Project, source: Any, name: str, encoder: Any, options: dict[str, Any], dry_run: bool
) -> Published | Forecast:
    check_set_name(name)
    if name in project.latents:
        raise SpecError(
            f"The project file already has a set {name}. Choose another name, "
            f"or update that one with: latentry run {name}"
        )
    store = Store.at(project.store)
    # Images in memory are copied into the store. The lease keeps gc away until a spec names them.
    with nullcontext() if isinstance(source, str | os.PathLike) else running(store):
        one_set = project_from_options(store, source, name, encoder, options)
        if dry_run:
            return forecast_set(_within(project, one_set), name)
        return run_and_remember(project, one_set, name, run_set)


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
