"""Cut each image into a grid of tiles."""

from functools import partial
from itertools import product
from typing import IO

from PIL import Image, ImageStat

from latentry.images.decode import Pixels, decode_with, upright_size
from latentry.images.resize import Convert
from latentry.images.samples import PixelOptions
from latentry.schemas.recipe import Recipe
from latentry.sources.entries import Scan, file_options
from latentry.sources.regions.cutting import Box, Files, Region, check_count, cut

_BLANK_DEVIATION = 3  # in levels of 255. A scanner's or a camera's noise is below it


def cut_tiles(scan: Scan, files: Files) -> None:
    spec, ids = files.spec, scan.table["id"].to_pylist()
    assert spec.tiles
    tiling = spec.tiles, spec.tile_stride or spec.tiles
    sizes = files.measure(scan.table, upright_size, "size")
    for id_, size in zip(ids, sizes, strict=True):
        if not isinstance(size, str):
            across, down = (len(_starts(side, *tiling)) for side in size[:2])
            check_count(id_, across * down, "tiles", "Raise tiles or tile_stride.")
    blanks: list[list[int] | str] = [[] for _ in ids]
    if spec.skip_blank:
        options = file_options(spec)
        blanks = files.measure(scan.table, partial(_blank_tiles, tiling, options), tiling, options)
    regions: list[list[Region] | str] = []
    for id_, size, blank in zip(ids, sizes, blanks, strict=True):
        if isinstance(size, str) or isinstance(blank, str):
            regions.append(size if isinstance(size, str) else str(blank))
            continue
        tiles = dict(enumerate(map(Region.of_box, _grid(*tiling, *size[:2]))))
        scan.ignore("tile", [id_ + tiles.pop(n).fragment for n in blank], option="skip_blank")
        regions.append(list(tiles.values()))
    cut(scan, regions, "box")


def _starts(side: int, size: int, stride: int) -> list[int]:
    """Return where the tiles start on one axis. The last is moved back to end at the edge."""
    starts = list(range(0, max(side - size, 0) + 1, stride))
    leaves_gaps = stride > size  # and so need not reach the edge either
    return starts if starts[-1] + size >= side or leaves_gaps else [*starts, side - size]


def _grid(size: int, stride: int, width: int, height: int) -> list[Box]:
    corners = product(_starts(height, size, stride), _starts(width, size, stride))
    return [(x, y, min(size, width), min(size, height)) for y, x in corners]


def _blank_tiles(
    tiling: tuple[int, int], options: PixelOptions, content: IO[bytes] | Pixels
) -> list[int]:
    def find(image: Image.Image, convert: Convert) -> list[int]:
        boxes = _grid(*tiling, *image.size)
        tiles = (convert(image.crop((x, y, x + w, y + h))) for x, y, w, h in boxes)
        deviations = (max(ImageStat.Stat(tile).stddev) for tile in tiles)
        return [number for number, x in enumerate(deviations) if x < _BLANK_DEVIATION]

    picture = content.read() if hasattr(content, "read") else content
    blank, note = decode_with(find, picture, Recipe(size=1, color_profiles=False), options)
    if blank is None:
        raise ValueError(note)
    return blank
