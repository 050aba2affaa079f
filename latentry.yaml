# The demo's set. docs/reference/keys.md lists every key.
store: .latentry

images:
  digits: {builtin: digits}

encoders:
  digits_mae:
    kind: mae
    train_on: digits
    preprocess: {size: 16}
    patch: 4
    width: 64
    depth: 3
    mask_ratio: 0.5
    steps: 1000
    batch_size: 64
    augment: false # a mirrored digit is not that digit
    notes: A tiny masked autoencoder trained on handwritten digits.

latents:
  digits:
    images: digits
    encoder: digits_mae
    output: tokens
    notes: scikit-learn's 1,797 handwritten digits.
