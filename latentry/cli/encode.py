"""`latentry encode`. Its flags are the project file's keys, and reach the specs by name."""

import re
from typing import Annotated

import typer

from latentry.cli.options import (
    AsJson,
    Decimal,
    Description,
    Name,
    Notes,
    ProjectFile,
    Scheduler,
    StoreUrl,
    Version,
    Workers,
    option,
    optional,
    pairs,
)
from latentry.cli.terminal import stdout_kept_clean


def encode(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A folder, an archive, an HDF5, numpy, Parquet or TFRecord file, or a pattern.",
        ),
    ],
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
    size: int | None = optional("The side of the encoder's input, in pixels.", "N"),
    normalize: str | None = optional("none, unit, symmetric or imagenet.", "HOW"),
    output: list[str] | None = optional("cls, mean or tokens. Repeat for several.", "NAME"),
    dtype: str | None = optional("float32 (the default), float16 or bfloat16.", "TYPE"),
    version: Version = None,
    notes: Notes = None,
    description: Description = None,
    max_rejected: float | None = optional(
        "The share of images that may be unreadable. Default: 0.05.", "FRACTION"
    ),
    fit: str | None = optional("crop (the default), pad or stretch.", "HOW"),
    fast: bool | None = optional("Decode faster, with slightly other pixels.", None, "--fast"),
    color_profiles: bool | None = optional("Convert to sRGB. Default: yes."),
    metadata: str | None = optional("A CSV, TSV, JSON Lines or Parquet table to join.", "TABLE"),
    key_column: str | None = optional("The table's column of paths or names.", "NAME"),
    label_column: str | None = optional("The column or array that is the label.", "NAME"),
    split_column: str | None = optional("The column or array that is the split.", "NAME"),
    rename: str | None = optional("Rename metadata columns.", "OLD=NEW,..."),
    decimal: Decimal = None,
    splits: str | None = optional("Split by ratio, such as train=0.9,val=0.1.", "RATIOS"),
    dataset: str | None = optional("The array, column or feature with the images.", "NAME"),
    layout: str | None = optional("An array's axes: NHWC, NCHW, NHW, HWC, CHW or HW.", "AXES"),
    shape: str | None = optional("The shape of a flat row, such as 32x32x3.", "SHAPE", "--shape"),
    channel_order: str | None = optional("An array's channels: rgb or bgr.", "ORDER"),
    value_range: tuple[float, float] | None = optional("An array's black and white.", "LOW HIGH"),
    follow_external: bool | None = optional(
        "Let HDF5 read other files.", None, "--follow-external"
    ),
    thumbnails: bool | None = optional("Show images in the report. Default: yes."),
    batch_size: int | None = optional("Images in a batch, when encoding.", "N"),
    precision: str | None = optional("mae, hf: float32, mixed_float16 or mixed_bfloat16.", "HOW"),
    mirror: bool | None = optional("Flip every image left to right.", None, "--mirror"),
    encoder_version: str | None = optional("The checkpoint's version.", "X.Y.Z"),
    encoder_notes: str | None = optional("The checkpoint's notes.", "TEXT"),
    layer: str | None = optional("Keras: take the output of this layer.", "NAME"),
    weights: list[str] | None = optional("py: a file that it reads. Repeat for several.", "PATH"),
    parent: str | None = optional("mae: the checkpoint to start from.", "NAME@X.Y.Z"),
    steps: int | None = optional("mae: training steps.", "N"),
    patch: int | None = optional("mae: the side of a patch, in pixels.", "N"),
    width: int | None = optional("mae: values in a token.", "N"),
    depth: int | None = optional("mae: layers.", "N"),
    mask_ratio: float | None = optional(
        "mae: the share of patches masked. Default: 0.75.", "FRACTION"
    ),
    seed: int | None = optional("mae: the seed. Default: 0.", "N"),
    keep_tensors: bool | None = optional("Keep decoded pixels in the store. Default: yes."),
    workers: Workers = None,
    scheduler: Scheduler = None,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Encode images and release their latents. Run it again to take in what has changed."""
    from latentry.api.encode import encode_set
    from latentry.cli.summary import summarise
    from latentry.project.loading import declared_project
    from latentry.store.layout import Store

    own = ("source", "name", "encoder", "store", "project", "as_json")
    options = {
        key: value
        for key, value in context.params.items()
        if key not in own and value not in ((), [])
    }
    options |= {
        "rename": pairs(rename),
        "splits": pairs(splits),
        "shape": shape and re.split("[x,]", shape),
    }
    declared = declared_project(project, store)
    with stdout_kept_clean():
        published = encode_set(declared, source, name, encoder, options)
    summarise(Store.at(declared.store), published, as_json)
