"""TFRecord framing, the Example codec, TFDS metadata, and other tools' files."""
