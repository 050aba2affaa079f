format_version: 1
store: store
images:
  pics: {path: photos, max_rejected: 0.1}
encoders:
  mae: {kind: mae, train_on: pics, preprocess: {size: 8}, patch: 4, width: 8, depth: 1, steps: 4, notes: Tiny.}
latents:
  photos:
    images: pics
    encoder: mae
    output: [cls, tokens]
    dtype: bfloat16
    notes: The first.
    validation: {thumbnails: false, block: {split_leaks: 0}}
