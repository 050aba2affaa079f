"""What each asset passes to the next. Paths are relative to the store, so that it can move."""

from datetime import datetime
from typing import Any

from pydantic import Field, field_serializer, field_validator

from latentry.schemas.base import LenientModel, Stored, now
from latentry.schemas.decisions import Review
from latentry.schemas.project import ImagesSpec
from latentry.schemas.recipe import Recipe
from latentry.schemas.release import ReleaseMetadata

CHANGE_PHRASES = {"moved": "moved to another split", "metadata_changed": "with changed metadata"}


class Manifest(Stored):
    document_kind = "manifest"


class ImageIndex(Manifest):
    """The output of `raw_images`. `table` is a Parquet file with a row for each image."""

    name: str
    source: ImagesSpec
    digest: str
    table: str
    splits: dict[str, int]
    files: int | None = None  # the number of source files, if the rows are regions
    labels: tuple[str, ...] = ()
    renamed_classes: dict[str, str] = Field(default_factory=dict)  # old name to new name
    # The ids in `exclude_ids`, each with its image's digest if the source still has that id.
    excluded: dict[str, str | None] = Field(default_factory=dict)
    review: Review | None = None
    stranded: tuple[str, ...] = ()  # released ids that a table still has, but the source does not
    columns: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()  # stated or inferred
    left_out: dict[str, int] = Field(default_factory=dict)  # by the option that asked for it
    array_dtypes: tuple[str, ...] = ()  # if the images are arrays of pixels, not files
    releases: tuple[str, ...] | None = None  # of the sets that read it, when the scan began
    created: datetime = Field(default_factory=now)

    @field_validator("source", mode="before")
    @classmethod
    def _known_keys(cls, source: Any) -> Any:
        if isinstance(source, ImagesSpec):
            return source
        return {key: value for key, value in source.items() if key in ImagesSpec.model_fields}

    @field_serializer("source")
    def _given_keys(self, source: ImagesSpec) -> dict[str, Any]:
        """Store only what the user set, so that a new project key changes no stored format."""
        return source.model_dump(mode="json", exclude_defaults=True)

    @property
    def count(self) -> int:
        return sum(self.splits.values())


class ImageNote(LenientModel):
    id: str
    reason: str


class PreprocessedTensors(Manifest):
    """The output of `preprocessed_tensors`. If `kept`, the pixels are cached in HDF5 packs.

    If not, each image is decoded as it is encoded, which also finds the `rejected` ones.
    """

    index: ImageIndex
    recipe: Recipe
    kept: bool
    decoded: int = 0
    cached: int = 0  # how many different images the packs have
    rejected: tuple[ImageNote, ...] = ()
    warnings: tuple[ImageNote, ...] = ()


class Rejections(Manifest):
    """The images that stopped a run, by being more than `max_rejected`."""

    rejected: tuple[ImageNote, ...]


class Counts(LenientModel):
    """What a run did with its images: `images` = `encoded` + `reused` + `rejected`."""

    images: int
    encoded: int
    reused: int
    rejected: int
    encoded_views: int | None = None  # in a set with views
    encoded_texts: int | None = None  # in a set with text, where equal captions count once


class Speed(LenientModel):
    """How long one process took to encode some images, without loading the model."""

    images: int
    seconds: float
    device: str


class ImageChanges(LenientModel):
    """How many images differ from the previous release's."""

    since: str
    added: int
    changed: int
    removed: int
    excluded: int = 0
    renamed: int = 0
    relabelled: int = 0
    moved: int = 0  # to another split
    metadata_changed: int = 0

    def __str__(self) -> str:
        counts = self.model_dump(exclude={"since"}, exclude_defaults=True).items()
        return ", ".join(f"{count:,} {CHANGE_PHRASES.get(kind, kind)}" for kind, count in counts)


class Candidate(Manifest):
    """A set that is written but not published. Its version is provisional until then."""

    directory: str
    metadata: ReleaseMetadata
    counts: Counts
    given_version: str | None = None
    notes: str = ""
    tensors: PreprocessedTensors | None = None
    shared: dict[str, str] = Field(default_factory=dict)  # earlier releases' files, by name here
    unchecked_parts: tuple[str, ...] = ()  # cache files that no validation has passed yet
    retractions: int = 0  # retracted releases with its key, at the time it was written
    devices: tuple[str, ...] = ()  # those that this run encoded on
    runtimes: tuple[str, ...] = ()  # those that this run encoded with
    device_warnings: tuple[str, ...] = ()
    speed: Speed | None = None


class Published(Manifest):
    """The release that a run ended with. `new` is false if it already existed."""

    directory: str
    metadata: ReleaseMetadata
    counts: Counts
    new: bool
    cautions: tuple[str, ...] = ()
    changes: ImageChanges | None = None
    accuracy: str = ""
    details: dict[str, str] = Field(default_factory=dict)
    noted: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()
    accepted: tuple[str, ...] = ()  # why it would have been held
    settings: dict[str, Any] | None = None  # of the run, by option
    changed_settings: dict[str, tuple[Any, Any]] = Field(default_factory=dict)  # old and new
    devices: tuple[str, ...] = ()  # those that this run encoded on
    runtimes: tuple[str, ...] = ()  # those that this run encoded with
