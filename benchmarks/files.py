"""Shared by the sides that start from JPEG files. It needs only the standard library."""

from pathlib import Path
from tempfile import mkdtemp

REPOS = {
    "dinov2": "facebook/dinov2-small",
    "resnet": "microsoft/resnet-50",
    "siglip": "google/siglip-base-patch16-224",
}


def first_photos(folder: Path, count: int) -> list[str]:
    return sorted(map(str, (folder / "photos").iterdir()))[:count]


def new_folder(folder: Path) -> Path:
    return Path(mkdtemp(dir=folder))
