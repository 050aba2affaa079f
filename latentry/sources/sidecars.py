"""Find the tables and captions that lie beside a source's images."""

import os
import posixpath
from pathlib import Path

from latentry.errors import AccessError, SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import METADATA_FILE, Scan, path_id
from latentry.sources.formats.archive import size_problem
from latentry.sources.formats.detection import FORMATS
from latentry.sources.image_files import is_metadata_file
from latentry.sources.listing import Listing, scope
from latentry.sources.metadata.captions import CAPTION_SUFFIXES, add_captions, unreadable_caption
from latentry.sources.metadata.join import MetadataFile
from latentry.store.fs import Location, Stat, locate
from latentry.store.layout import Store
from latentry.store.stamps import in_one_thread, scan_changed_files
from latentry.support.arrow_ops import having, without
from latentry.support.messages import some


def find_tables(
    store: Store, listing: Listing, scan: Scan, spec: ImagesSpec, scratch: Path
) -> list[MetadataFile]:
    """Return the table that the user named, or those in the archives, or those in the folders."""
    inside = _extract_tables(store, listing.root, scan, spec, scratch)
    if spec.metadata:
        file = locate(spec.metadata)
        return [MetadataFile(file, file.name)]
    if inside:
        return _one_per_folder(inside)
    names = {path: path_id(path) for path in sorted(filter(is_metadata_file, listing.nearby))}
    listing.consumed.update(names)
    optional = not listing.is_folder or bool(spec.include or spec.exclude or spec.pattern)
    files = [MetadataFile(listing.root / p, id_, scope(id_), optional) for p, id_ in names.items()]
    return _one_per_folder(files)


def read_captions(store: Store, listing: Listing, scan: Scan, encoding: str | None) -> None:
    """Add the captions of image files. Only new and changed ones are read."""
    by_stem = {
        p.rpartition(".")[0]: p
        for end in CAPTION_SUFFIXES[::-1]
        for p in listing.nearby
        if p.endswith(end)
    }
    if not by_stem:
        return
    paths = [
        by_stem.get(os.fsdecode(file).rpartition(".")[0]) for file in scan.table["file"].to_pylist()
    ]
    stats = listing.stats(wanted := list(filter(None, paths)))
    stats = dict.fromkeys(wanted, Stat(0, None)) | stats  # so that a broken link is reported
    # The cache holds text, and Latin-1 keeps any bytes as they are.
    texts = scan_changed_files(
        store, listing.root, stats, _read_caption, topic="captions", run=in_one_thread
    )
    files = [(p, texts[p][1:].encode("latin-1")) if p and texts.get(p) else None for p in paths]
    listing.consumed.update(file[0] for file in files if file)
    add_captions(scan, files, encoding)


def _read_caption(file: Location, stat: Stat) -> str:
    """Return "=" followed by the file's content, which may be empty."""
    if problem := size_problem(file.name, stat.size):
        raise unreadable_caption(file.url, problem)
    try:
        return "=" + file.read().decode("latin-1")
    except (OSError, AccessError) as error:
        raise unreadable_caption(file.url, getattr(error, "strerror", "access is denied")) from None


def _extract_tables(
    store: Store, root: Location, scan: Scan, spec: ImagesSpec, scratch: Path
) -> list[MetadataFile]:
    """Move the tables inside archives out of the scan and into `scratch`.

    The copies are numbered, so that a member's name is never used as a path to write to.
    """
    files: list[MetadataFile] = []
    for row in having(scan.table, "image", [METADATA_FILE]).to_pylist():
        file = scratch / str(len(files)) / f"metadata{posixpath.splitext(row['id'])[1]}"
        path = root / os.fsdecode(row["file"])
        if row["problem"]:
            raise SpecError(f"Cannot read {row['id']} in {path}: {row['problem']}.")
        with FORMATS[row["reader"]](store, path, spec) as archive:
            file.parent.mkdir()
            file.write_bytes(bytes(archive.read(row["member"], row["position"], row["size"])))
        files.append(MetadataFile(locate(file), row["id"], scope(row["id"])))
    scan.table = without(scan.table, "image", [METADATA_FILE]) if files else scan.table
    return files


def _one_per_folder(files: list[MetadataFile]) -> list[MetadataFile]:
    if len({file.scope for file in files}) < len(files):
        names = some([file.name for file in files])
        raise SpecError(f"Found several tables: {names}. Choose one with metadata (--metadata).")
    return files
