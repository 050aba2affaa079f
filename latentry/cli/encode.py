"""`latentry encode`. Its flags mirror the project file's keys and are passed on by name."""

from typing import Annotated, Any

import typer

from latentry.cli import options
from latentry.cli.options import AsJson, ProjectFile, StoreUrl, option, optional
from latentry.cli.source_flags import Source, source_options, with_source_flags
from latentry.cli.terminal import print_summary, stdout_to_stderr


@with_source_flags
def encode(
    context: typer.Context,
    source: Source,
    name: options.Name,
    encoder: Annotated[
        str,
        option(
            "mae (train one), hf:REPO[@REVISION], py:MODULE:FUNCTION, checkpoint:NAME@X.Y.Z, "
            "or the path of a Keras, SavedModel, ONNX, transformers or diffusers model.",
            "ENCODER",
            "--encoder",
        ),
    ],
    size: int | None = optional("The encoder's input width and height, in pixels.", "N"),
    resize: int | None = optional("Resize the shorter side to this, then crop to --size.", "N"),
    normalize: str | None = optional(
        "none, unit, symmetric, imagenet, caffe, or '{mean: [...], std: [...], scale: 1}'.", "MODE"
    ),
    output: list[str] | None = optional(
        "hf: pooled, cls, mean, tokens or feature_map. Repeat for several.", "NAME"
    ),
    dtype: str | None = optional("float32 (the default), float16 or bfloat16.", "TYPE"),
    version: options.Version = None,
    notes: options.Notes = None,
    description: options.Description = None,
    max_rejected: float | None = optional(
        "The fraction of images that may be unreadable. Default: 0.05.", "FRACTION"
    ),
    fit: str | None = optional("crop (the default), pad or stretch.", "MODE"),
    filter: str | None = optional("bicubic (the default), bilinear, lanczos and so on.", "NAME"),  # noqa: A002
    crop_rounding: str | None = optional("down (the default), or nearest as torchvision.", "MODE"),
    channels: str | None = optional("The order that the encoder takes: rgb or bgr.", "ORDER"),
    fast: bool | None = optional("Decode faster; pixel values differ slightly.", None, "--fast"),
    color_profiles: bool | None = optional("Convert colour profiles to sRGB. Default: yes."),
    tolerance: float | None = optional(
        "The relative error allowed when rows are encoded again. Default: by type.", "ERROR"
    ),
    channel_axis: int | None = optional(
        "The outputs' channel axis, without the batch axis. Default: the last.", "N"
    ),
    thumbnails: bool | None = optional("Show images in the report. Default: yes."),
    batch_size: int | None = optional("The batch size for encoding.", "N"),
    precision: str | None = optional(
        "float32 (the default), int8, tf32, mixed_float16 or mixed_bfloat16.", "TYPE"
    ),
    runtime: str | None = optional(
        "auto (the default), openvino, or native for the model's own framework.", "NAME"
    ),
    mirror: bool | None = optional("Flip every image left to right.", None, "--mirror"),
    buckets: int | None = optional("Use aspect buckets with the area of this square.", "N"),
    bucket_step: int | None = optional("Bucket sides are multiples of this. Default: 64.", "N"),
    upscale: bool | None = optional("Enlarge images to fill their buckets. Default: yes."),
    flip: bool | None = optional("Also store each image's mirror image.", None, "--flip"),
    crops: int | None = optional("Also store this many random crops of each image.", "N"),
    crop_seed: int | None = optional("The seed of those crops. Default: 0.", "N"),
    text_encoder: str | None = optional("Encode captions with hf:REPO, or a folder.", "ENCODER"),
    text_column: str | None = optional("The column of the captions. Default: caption.", "NAME"),
    text_max_length: int | None = optional("Cut captions to this many tokens.", "N"),
    encoder_version: str | None = optional("The checkpoint's version.", "X.Y.Z"),
    encoder_notes: str | None = optional("The checkpoint's notes.", "TEXT"),
    allow_pickle: bool | None = optional(
        "hf: read the tensors of a pytorch_model.bin.", None, "--allow-pickle"
    ),
    layer: str | None = optional("Keras: use the output of this layer or nested model.", "NAME"),
    weights: list[str] | None = optional("py: a weights file. Repeat for several.", "PATH"),
    parent: str | None = optional("mae: the checkpoint to start from.", "NAME@X.Y.Z"),
    steps: int | None = optional("mae: training steps.", "N"),
    train_batch_size: int | None = optional("mae: the batch size for training.", "N"),
    train_precision: str | None = optional("mae: the precision for training.", "TYPE"),
    patch: int | None = optional("mae: the patch size, in pixels.", "N"),
    width: int | None = optional("mae: the embedding dimension.", "N"),
    depth: int | None = optional("mae: the number of layers.", "N"),
    mask_ratio: float | None = optional(
        "mae: the fraction of patches to mask. Default: 0.75.", "FRACTION"
    ),
    seed: int | None = optional("mae: the random seed. Default: 0.", "N"),
    keep_tensors: bool | None = optional(
        "Cache decoded pixels in the store. Default: if they are small, or an MAE trains on them."
    ),
    shards: str | None = optional(
        "sorted (the default), or append to share unchanged shards with the last release.", "MODE"
    ),
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
    **source_flags: Any,
) -> None:
    """Encode images and release their latents.

    Run it again to pick up changes. Only new and changed images are encoded.
    """
    from latentry.api.encode import encode_set
    from latentry.project.loading import declared_project

    handled_here = ("source", "name", "encoder", "store", "project", "as_json")
    flags = {key: value for key, value in context.params.items() if key not in handled_here}
    flags = {key: value for key, value in flags.items() if value not in ((), [])}
    if normalize and normalize.lstrip().startswith("{"):
        flags["normalize"] = options.parse_mapping(normalize, "--normalize")
    flags |= source_options(source_flags)
    declared = declared_project(project, store)
    with stdout_to_stderr():
        published = encode_set(declared, source, name, encoder, flags, may_end_early=True)
    print_summary(declared.store, published, as_json)
