"""The description that goes with exported files."""

from typing import Self

from pydantic import Field

from latentry.schemas.base import LenientModel, Stored
from latentry.schemas.features import Schema
from latentry.schemas.release import Fingerprint, Lineage, ReleaseMetadata


class ExportSource(LenientModel):
    """A release that gave columns to an export."""

    name: str
    version: str
    columns: list[str]
    fingerprint: Fingerprint
    description: str
    release_notes: dict[str, str]
    lineage: Lineage

    @classmethod
    def of(cls, metadata: ReleaseMetadata, columns: list[str]) -> Self:
        return cls.model_validate(
            dict(metadata) | {"columns": columns, "lineage": metadata.lineage.shareable()}
        )


class ExportManifest(Stored):
    document_kind = "export"

    format: str
    splits: dict[str, int]
    record_schema: Schema  # with the class names
    widened: list[str]  # from bfloat16 to float32
    normalized: list[str]
    name_columns: dict[str, str] = Field(default_factory=dict)  # of class names, by label column
    releases: list[ExportSource]  # several for a join
    files: dict[str, dict[str, str]] = Field(default_factory=dict)  # by split, then by column
