"""Shared by the sides that start from JPEG files. It needs only the standard library."""

from pathlib import Path
from tempfile import mkdtemp


def first_photos(folder: Path, count: int) -> list[str]:
    return sorted(map(str, (folder / "photos").iterdir()))[:count]


def new_folder(folder: Path) -> Path:
    return Path(mkdtemp(dir=folder))
