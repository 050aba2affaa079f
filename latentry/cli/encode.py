"""`latentry encode` and `update`. Their other flags come from the project file's keys."""

from typing import Annotated

import typer

from latentry.cli.options import (
    Accept,
    AsJson,
    DryRun,
    Name,
    ProjectFile,
    Source,
    StoreUrl,
    option,
    optional,
)
from latentry.cli.terminal import print_outcome, stdout_to_stderr

_ENCODER = (
    "mae (train one), hf:REPO[@REVISION], py:MODULE:FUNCTION, checkpoint:NAME@X.Y.Z, "
    "the path of a Keras, SavedModel, ONNX, transformers or diffusers model, "
    "or a release, to encode as it was."
)


def encode(
    context: typer.Context,
    source: Source,
    name: Name,
    encoder: Annotated[str, option(_ENCODER, "ENCODER", "--encoder")],
    dry_run: DryRun = False,
    accept: Annotated[
        bool,
        option("Drop the settings that are left out, and publish a held change.", None, "--accept"),
    ] = False,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Encode images and release their latents.

    Afterwards, latentry update picks up changes. Only new and changed images are encoded.
    """
    from latentry.api.encode import Call, encode_set
    from latentry.project.loading import declared_project

    call = Call(declared_project(project, store), name, dry_run, accept, is_command=True)
    with stdout_to_stderr():
        result = encode_set(call, source, encoder, context.obj)
    print_outcome(call.project.store, result, as_json)


def update(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="SET", help="A set that latentry encode made.")],
    source: Annotated[
        str | None, option("Read the images from here.", "SOURCE", "--source")
    ] = None,
    encoder: Annotated[str | None, option(_ENCODER, "ENCODER", "--encoder")] = None,
    unset: list[str] | None = optional("Drop this setting. May repeat.", "KEY"),
    dry_run: DryRun = False,
    accept: Accept = False,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Run a set again with its stored settings, and any changes.

    A flag replaces the stored value, and is stored for the next update.
    """
    from latentry.api.encode import Call
    from latentry.api.update import update_set
    from latentry.project.loading import declared_project

    call = Call(declared_project(project, store), name, dry_run, accept, is_command=True)
    with stdout_to_stderr():
        result = update_set(call, source, encoder, context.obj, unset or ())
    print_outcome(call.project.store, result, as_json)
