"""TFRecord framing, the Example codec, TFDS metadata, and a reader for other tools' files."""
