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
    fit: Annotated[str | None, option("crop (the default), pad or stretch.", "HOW")] = None,
    fast: Annotated[
        bool | None, option("Decode faster, with slightly other pixels.", None, "--fast")
    ] = None,
    color_profiles: Annotated[bool | None, option("Convert to sRGB. Default: yes.")] = None,
    metadata: Annotated[
        str | None, option("A CSV, TSV, JSON Lines or Parquet table to join.", "TABLE")
    ] = None,
    key_column: Annotated[
        str | None, option("The table's column of paths or names.", "NAME")
    ] = None,
    label_column: Annotated[
        str | None, option("The column or array that is the label.", "NAME")
    ] = None,
    split_column: Annotated[
        str | None, option("The column or array that is the split.", "NAME")
    ] = None,
    rename: Annotated[str | None, option("Rename metadata columns.", "OLD=NEW,...")] = None,
    decimal: Decimal = None,
    splits: Annotated[
        str | None, option("Split by ratio, such as train=0.9,val=0.1.", "RATIOS")
    ] = None,
    dataset: Annotated[
        str | None, option("The array, column or feature with the images.", "NAME")
    ] = None,
    layout: Annotated[
        str | None, option("An array's axes: NHWC, NCHW, NHW, HWC, CHW or HW.", "AXES")
    ] = None,
    shape: Annotated[
        str | None, option("The shape of a flat row, such as 32x32x3.", "SHAPE", "--shape")
    ] = None,
    channel_order: Annotated[
        str | None, option("An array's channels: rgb or bgr.", "ORDER")
    ] = None,
    value_range: Annotated[
        tuple[float, float] | None, option("An array's black and white.", "LOW HIGH")
    ] = None,
    follow_external: Annotated[
        bool | None, option("Let HDF5 read other files.", None, "--follow-external")
    ] = None,
    thumbnails: Annotated[bool | None, option("Show images in the report. Default: yes.")] = None,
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
    keep_tensors: Annotated[
        bool | None, option("Keep decoded pixels in the store. Default: yes.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Encode images and release their latents. Run it again to take in what has changed."""
    from latentry.api.encode import encode_set
    from latentry.cli.summary import summarise
    from latentry.project.file import declared_project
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
