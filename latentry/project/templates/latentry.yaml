# A Latentry project. Paths are relative to this file.
#
#   latentry run --dry-run     what would be encoded, and why
#   latentry run               encode what has changed, validate it and release it
#   latentry ui                the same in Dagster's UI

store: .latentry                 # releases, checkpoints and caches: a folder, or s3://bucket/prefix
# history: ~/latentry-history    # Dagster's databases, if the store is on a network disk
# compute: {workers: 4}          # or {scheduler: "tcp://host:8786"}; needs the dask extra

images:
  $images:
    # A folder, an archive, a glob, or an HDF5, numpy, Parquet or TFRecord file.
    # `latentry scan PATH` shows the splits and classes that it finds there.
    path: $path
    # pattern: "{split}/{label}/*"
    # exclude: ["**/masks/**"]

encoders:
  dinov2:
    kind: hf                     # or keras, saved_model, onnx, py, or mae to train one
    repo: facebook/dinov2-small
  # mine: {kind: py, function: "model:encode", weights: [model.npz], preprocess: {size: 224}}

latents:
  $name:
    images: $images
    encoder: dinov2
    # output: tokens             # or cls, the default here, or mean
    # dtype: float16
    # notes: What this release is for.
    # auto_update: true          # while the UI runs, release it whenever its inputs change
