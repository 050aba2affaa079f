"""TFRecord framing, the Example codec, TFDS metadata and the readers."""
