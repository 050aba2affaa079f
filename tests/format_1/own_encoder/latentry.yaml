format_version: 1
store: store
images:
  pics: {path: ../photos, max_rejected: 0.2}
encoders:
  enc: {kind: py, function: "model:encode", preprocess: {size: 8}}
latents:
  photos: {images: pics, encoder: enc, validation: {thumbnails: false}}
