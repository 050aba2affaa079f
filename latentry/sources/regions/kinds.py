"""Choose the kind of region, and divide a source's keys between its files and their regions."""

from dataclasses import replace

from latentry.errors import SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import Scan
from latentry.sources.metadata.roles import apply_roles
from latentry.sources.regions.annotation_files import AnnotationFiles
from latentry.sources.regions.boxes import cut_boxes
from latentry.sources.regions.cutting import Files
from latentry.sources.regions.frames import cut_frames
from latentry.sources.regions.tiles import cut_tiles
from latentry.sources.unsupported import COCO_FILE

_TABLE_KEYS = ("key_column", "label_column", "split_column", "rename", "decimal")


def keys_of_files(spec: ImagesSpec, annotations: AnnotationFiles | None) -> ImagesSpec:
    """Return the spec to read whole files with."""
    return _without(spec, *_keys_of_regions(spec, annotations)) if spec.has_regions else spec


def cut_regions(scan: Scan, files: Files, annotations: AnnotationFiles | None) -> None:
    spec, own = files.spec, _keys_of_regions(files.spec, annotations)
    of_regions = _without(spec, *(key for key in _TABLE_KEYS if key not in own))
    if annotations:
        if annotations.format == "COCO":  # its other files have captions and keypoints
            scan.ignored = [
                replace(x, reason="") if x.noun == COCO_FILE else x for x in scan.ignored
            ]
        cut_boxes(scan, replace(files, spec=of_regions), annotations)
    else:
        (cut_tiles if spec.tiles else cut_frames)(scan, files)
    if not len(scan.table):
        left_out = "".join(f" It has {item}" for item in scan.ignored)
        raise SpecError(f"Nothing of {spec.path} is left to encode.{left_out}")
    apply_roles(scan, _without(of_regions, "label_column"))
    scan.warnings = list(dict.fromkeys(scan.warnings))


def _keys_of_regions(spec: ImagesSpec, annotations: AnnotationFiles | None) -> tuple[str, ...]:
    """Return the keys that apply to regions. Without `metadata`, table keys mean the box table."""
    is_only_table = annotations and annotations.format == "table" and not spec.metadata
    return ("group", *_TABLE_KEYS) if is_only_table else ("group",)


def _without(spec: ImagesSpec, *keys: str) -> ImagesSpec:
    return spec.model_copy(update={key: ImagesSpec.model_fields[key].default for key in keys})
