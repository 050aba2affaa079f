"""`latentry encode`. Its other flags come from the project file's keys."""

from typing import Annotated

import typer

from latentry.cli.options import AsJson, DryRun, Name, ProjectFile, Source, StoreUrl, option
from latentry.cli.terminal import print_outcome, stdout_to_stderr


def encode(
    context: typer.Context,
    source: Source,
    name: Name,
    encoder: Annotated[
        str,
        option(
            "mae (train one), hf:REPO[@REVISION], py:MODULE:FUNCTION, checkpoint:NAME@X.Y.Z, "
            "or the path of a Keras, SavedModel, ONNX, transformers or diffusers model.",
            "ENCODER",
            "--encoder",
        ),
    ],
    dry_run: DryRun = False,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Encode images and release their latents.

    Run it again to pick up changes. Only new and changed images are encoded.
    """
    from latentry.api.encode import encode_set
    from latentry.project.loading import declared_project

    declared = declared_project(project, store)
    with stdout_to_stderr():
        result = encode_set(declared, source, name, encoder, context.obj, dry_run)
    print_outcome(declared.store, result, as_json)
