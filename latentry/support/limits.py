"""The largest inputs that Latentry accepts. docs/reference/limits.md lists them."""

MAX_PIXELS = 256_000_000  # in one image
MAX_FILE_BYTES = 2 << 30  # of an image file
MAX_MEMBER_BYTES = 512 << 20  # of an image in an archive or array, which a tiny file can hold
MAX_SIDECAR_BYTES = 16 << 20  # of a caption, or a WebDataset sample's .json or .cls file
MAX_ANNOTATION_BYTES = 2 << 30  # of a COCO file or a table of boxes
MAX_REGIONS = 1_000_000  # boxes, tiles or frames of one file
MAX_PNG_CHUNK_BYTES = 64 << 20  # of a colour profile or a text, unpacked
MAX_SIDE = 8192  # of an encoder's input
MAX_EXPANSIONS = 1_000_000  # of the braces in a path
MAX_PATTERN_CHARACTERS = 10_000
MAX_BRACES = 100  # in a glob
MAX_AMBIGUOUS_WILDCARDS = 6  # in a glob; see `support.globs`
MAX_ARRAY_IMAGES = 100_000_000
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 200_000  # with every alias expanded
