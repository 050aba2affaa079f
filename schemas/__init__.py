"""Plain pydantic models: record schemas, the project file, manifests, lineage and reports."""

from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.features import (
    Bytes,
    ClassLabel,
    DictOf,
    ListOf,
    Nullable,
    Schema,
    Tensor,
    Text,
    TupleOf,
)
from latentry.schemas.manifests import Candidate, ImageIndex, PreprocessedTensors, Published
from latentry.schemas.project import Project
from latentry.schemas.recipe import Recipe
from latentry.schemas.release import ColumnStats, Lineage, ReleaseMetadata
from latentry.schemas.report import Report

__all__ = [
    "Bytes",
    "Candidate",
    "Checkpoint",
    "ClassLabel",
    "ColumnStats",
    "DictOf",
    "ImageIndex",
    "Lineage",
    "ListOf",
    "Nullable",
    "PreprocessedTensors",
    "Project",
    "Published",
    "Recipe",
    "ReleaseMetadata",
    "Report",
    "Schema",
    "Tensor",
    "Text",
    "TupleOf",
]
