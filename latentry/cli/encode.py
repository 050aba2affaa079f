"""`latentry encode`. Its flags mirror the project file's keys and are passed on by name."""

import re
from typing import Annotated

import typer

from latentry.cli import options
from latentry.cli.options import AsJson, ProjectFile, StoreUrl, option, optional, parse_pairs
from latentry.cli.terminal import print_summary, stdout_to_stderr


def encode(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A folder, an archive, an HDF5, NumPy, Parquet or TFRecord file, or a glob.",
        ),
    ],
    name: options.Name,
    encoder: Annotated[
        str,
        option(
            "mae (train one), hf:REPO[@REVISION], py:MODULE:FUNCTION, checkpoint:NAME@X.Y.Z, "
            "or the path of a Keras, SavedModel, ONNX or Hugging Face model.",
            "ENCODER",
            "--encoder",
        ),
    ],
    size: int | None = optional("The encoder's input width and height, in pixels.", "N"),
    normalize: str | None = optional("none, unit, symmetric or imagenet.", "MODE"),
    output: list[str] | None = optional("cls, mean or tokens. Repeat for several.", "NAME"),
    dtype: str | None = optional("float32 (the default), float16 or bfloat16.", "TYPE"),
    version: options.Version = None,
    notes: options.Notes = None,
    description: options.Description = None,
    max_rejected: float | None = optional(
        "The fraction of images that may be unreadable. Default: 0.05.", "FRACTION"
    ),
    fit: str | None = optional("crop (the default), pad or stretch.", "MODE"),
    fast: bool | None = optional("Decode faster; pixel values differ slightly.", None, "--fast"),
    color_profiles: bool | None = optional("Convert colour profiles to sRGB. Default: yes."),
    metadata: str | None = optional("A CSV, TSV, JSON Lines or Parquet table to join.", "TABLE"),
    key_column: str | None = optional("The table's column of paths or names.", "NAME"),
    label_column: str | None = optional("The column or array with the labels.", "NAME"),
    split_column: str | None = optional("The column or array with the splits.", "NAME"),
    rename: str | None = optional("Rename metadata columns.", "OLD=NEW,..."),
    decimal: options.Decimal = None,
    splits: str | None = optional("Split by ratio, such as train=0.9,val=0.1.", "RATIOS"),
    dataset: str | None = optional("The array, column or feature with the images.", "NAME"),
    layout: str | None = optional("An array's axes: NHWC, NCHW, NHW, HWC, CHW or HW.", "AXES"),
    shape: str | None = optional("The shape of a flat row, such as 32x32x3.", "SHAPE", "--shape"),
    channel_order: str | None = optional("An array's channels: rgb or bgr.", "ORDER"),
    value_range: tuple[float, float] | None = optional(
        "The array values that mean black and white.", "LOW HIGH"
    ),
    follow_external: bool | None = optional(
        "Allow HDF5 files to refer to other files.", None, "--follow-external"
    ),
    classes: str | None = optional("The class names, in the order that numbers them.", "A,B,..."),
    tolerance: float | None = optional(
        "The relative error allowed when rows are encoded again. Default: by type.", "ERROR"
    ),
    channel_axis: int | None = optional(
        "The outputs' channel axis, without the batch axis. Default: the last.", "N"
    ),
    thumbnails: bool | None = optional("Show images in the report. Default: yes."),
    batch_size: int | None = optional("The batch size for encoding.", "N"),
    precision: str | None = optional("mae, hf: float32, mixed_float16 or mixed_bfloat16.", "TYPE"),
    mirror: bool | None = optional("Flip every image left to right.", None, "--mirror"),
    encoder_version: str | None = optional("The checkpoint's version.", "X.Y.Z"),
    encoder_notes: str | None = optional("The checkpoint's notes.", "TEXT"),
    layer: str | None = optional("Keras: use the output of this layer.", "NAME"),
    weights: list[str] | None = optional("py: a weights file. Repeat for several.", "PATH"),
    parent: str | None = optional("mae: the checkpoint to start from.", "NAME@X.Y.Z"),
    steps: int | None = optional("mae: training steps.", "N"),
    patch: int | None = optional("mae: the patch size, in pixels.", "N"),
    width: int | None = optional("mae: the embedding dimension.", "N"),
    depth: int | None = optional("mae: the number of layers.", "N"),
    mask_ratio: float | None = optional(
        "mae: the fraction of patches to mask. Default: 0.75.", "FRACTION"
    ),
    seed: int | None = optional("mae: the random seed. Default: 0.", "N"),
    keep_tensors: bool | None = optional("Cache decoded pixels in the store. Default: yes."),
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Encode images and release their latents.

    Run it again to pick up changes. Only new and changed images are encoded.
    """
    from latentry.api.encode import encode_set
    from latentry.project.loading import declared_project

    handled_here = ("source", "name", "encoder", "store", "project", "as_json")
    flags = {key: value for key, value in context.params.items() if key not in handled_here}
    flags = {key: value for key, value in flags.items() if value not in ((), [])}
    flags["rename"], flags["splits"] = parse_pairs(rename), parse_pairs(splits)
    flags["classes"] = classes and [name.strip() for name in classes.split(",")]
    flags["shape"] = shape and re.split("[x,]", shape)
    declared = declared_project(project, store)
    with stdout_to_stderr():
        published = encode_set(declared, source, name, encoder, flags)
    print_summary(declared.store, published, as_json)
