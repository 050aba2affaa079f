"""The commands that make sets."""

import os
import sys
from typing import Annotated

import typer

from latentry.cli.options import (
    AsJson,
    Description,
    Name,
    Notes,
    ProjectFile,
    StoreUrl,
    Version,
    option,
)
from latentry.cli.terminal import say, say_json, stdout_kept_clean
from latentry.errors import SpecError
from latentry.progress import log
from latentry.wording import choices


def demo(store: StoreUrl = None, project: ProjectFile = None, as_json: AsJson = False) -> None:
    """Train a tiny autoencoder on handwritten digits and release their latents. No network."""
    from latentry.cli.demo import DEMO
    from latentry.cli.summary import summarise
    from latentry.encoding import run_and_remember
    from latentry.project import declared_project
    from latentry.store.layout import Store

    declared = declared_project(project, store)
    with stdout_kept_clean():
        published = run_and_remember(declared, DEMO, "digits")
    summarise(Store.at(declared.store), published, as_json)


def encode(
    context: typer.Context,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A folder of images.")],
    name: Name,
    encoder: Annotated[
        str,
        option(
            "mae (train one), hf:REPO[@REVISION], py:MODULE:FUNCTION, checkpoint:NAME@X.Y.Z, "
            "or the path of a Keras, SavedModel, ONNX or Hugging Face model.",
            "ENCODER",
            "--encoder",
        ),
    ],
    size: Annotated[int | None, option("The side of the encoder's input, in pixels.", "N")] = None,
    normalize: Annotated[str | None, option("none, unit, symmetric or imagenet.", "HOW")] = None,
    output: Annotated[
        list[str] | None, option("cls, mean or tokens. Repeat for several.", "NAME")
    ] = None,
    dtype: Annotated[
        str | None, option("float32 (the default), float16 or bfloat16.", "TYPE")
    ] = None,
    version: Version = None,
    notes: Notes = None,
    description: Description = None,
    max_rejected: Annotated[
        float | None,
        option("The share of images that may be unreadable. Default: 0.05.", "FRACTION"),
    ] = None,
    batch_size: Annotated[int | None, option("Images in a batch, when encoding.", "N")] = None,
    precision: Annotated[
        str | None, option("mae, hf: float32, mixed_float16 or mixed_bfloat16.", "HOW")
    ] = None,
    mirror: Annotated[
        bool | None, option("Flip every image left to right.", None, "--mirror")
    ] = None,
    encoder_version: Annotated[str | None, option("The checkpoint's version.", "X.Y.Z")] = None,
    encoder_notes: Annotated[str | None, option("The checkpoint's notes.", "TEXT")] = None,
    layer: Annotated[str | None, option("Keras: take the output of this layer.", "NAME")] = None,
    weights: Annotated[
        list[str] | None, option("py: a file that it reads. Repeat for several.", "PATH")
    ] = None,
    parent: Annotated[
        str | None, option("mae: the checkpoint to start from.", "NAME@X.Y.Z")
    ] = None,
    steps: Annotated[int | None, option("mae: training steps.", "N")] = None,
    patch: Annotated[int | None, option("mae: the side of a patch, in pixels.", "N")] = None,
    width: Annotated[int | None, option("mae: values in a token.", "N")] = None,
    depth: Annotated[int | None, option("mae: layers.", "N")] = None,
    mask_ratio: Annotated[
        float | None, option("mae: the share of patches masked. Default: 0.75.", "FRACTION")
    ] = None,
    seed: Annotated[int | None, option("mae: the seed. Default: 0.", "N")] = None,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Encode images and release their latents. Run it again to take in what has changed."""
    from latentry.cli.summary import summarise
    from latentry.encoding import encode_set
    from latentry.project import declared_project
    from latentry.store.layout import Store

    own = ("source", "name", "encoder", "store", "project", "as_json")
    options = {
        key: value
        for key, value in context.params.items()
        if key not in own and value not in ((), [])
    }
    declared = declared_project(project, store)
    with stdout_kept_clean():
        published = encode_set(declared, source, name, encoder, options)
    summarise(Store.at(declared.store), published, as_json)


def run(
    sets: Annotated[
        list[str] | None, typer.Argument(metavar="[SET]...", help="Default: all.")
    ] = None,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Bring the sets of the project file, and those made by encode, up to date."""
    from latentry.cli.summary import summarise
    from latentry.jobs import run_set
    from latentry.project import load_project
    from latentry.store.layout import Store

    loaded = load_project(project, store)
    if not loaded.latents:
        raise SpecError(
            "There is no set to run. Write a latentry.yaml, or start with latentry encode."
        )
    for name in sets or ():
        if name not in loaded.latents:
            raise SpecError(f"The project has no set {name}. {choices(name, loaded.latents)}")
    for name in sets or loaded.latents:
        encoder = loaded.encoders[loaded.latents[name].encoder]
        if not sets and len(loaded.latents) > 1 and getattr(encoder, "function", "") is None:
            log.warning(
                f"Skipped {name}: its encoder is your own code, so repeat its encode command."
            )
            continue
        with stdout_kept_clean():
            published = run_set(loaded, name)
        summarise(Store.at(loaded.store), published, as_json)


def ui(
    port: Annotated[int, typer.Option(metavar="N", help="The port on 127.0.0.1.")] = 3000,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Serve the Dagster UI, with the history of every run on this store."""
    from latentry.jobs import dagster_home
    from latentry.project import PROJECT_VARIABLE, STORE_VARIABLE, load_project, project_file
    from latentry.store.layout import Store

    loaded = load_project(project, store)
    variables = {
        STORE_VARIABLE: loaded.store,
        "DAGSTER_HOME": str(dagster_home(Store.at(loaded.store))),
    }
    if file := project_file(project):
        variables[PROJECT_VARIABLE] = str(file)
    url = f"http://127.0.0.1:{port}"
    say_json({"url": url}) if as_json else say(f"Starting the UI at {url}. Ctrl-C stops it.")
    os.dup2(2, 1)
    command = [
        "-W",
        "ignore:Function `dev_command` is superseded",
        "-m",
        "dagster",
        "dev",
        "-m",
        "latentry.definitions",
        "--log-level",
        "warning",
    ]
    address = ["--host", "127.0.0.1", "--port", str(port)]
    os.execve(sys.executable, [sys.executable, *command, *address], os.environ | variables)
