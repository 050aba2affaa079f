# Patch tokens for Imagenette (https://github.com/fastai/imagenette), from an MAE trained on it.
# Put the images, or a link to them, at examples/data/imagenette. Then:
#
#     latentry run --project examples/imagenette.yaml
store: ../.latentry

images:
  imagenette: {path: data/imagenette}

encoders:
  mae:
    kind: mae
    train_on: imagenette
    preprocess: {size: 128}
    patch: 8
    width: 128
    steps: 200 # enough to see it learn; useful features take far longer
    version: 1.0.0
    notes: First run with 75% masking.

latents:
  imagenette_mae:
    images: imagenette
    encoder: mae
    output: tokens
    dtype: bfloat16
    notes: 256 patch tokens for each photo.
