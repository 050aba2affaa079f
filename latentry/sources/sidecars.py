"""Find the tables and captions that lie beside a source's images."""

import os

from latentry.errors import AccessError, SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.documents.finding import Document
from latentry.sources.entries import Scan, path_id
from latentry.sources.formats.archive import size_problem
from latentry.sources.image_files import is_metadata_file
from latentry.sources.listing import Listing, scope
from latentry.sources.metadata.captions import CAPTION_SUFFIXES, add_captions
from latentry.sources.metadata.join import MetadataFile, stylegan_labels
from latentry.sources.other_files import STYLEGAN_TABLE
from latentry.store.fs import Location, Stat, locate
from latentry.store.layout import Store
from latentry.store.stamps import in_one_thread, scan_changed_files
from latentry.support.messages import some


def find_tables(
    listing: Listing, documents: list[Document], spec: ImagesSpec
) -> tuple[list[MetadataFile], bool]:
    """Return the table that the user named, or those in the archives, or those in the folders.

    Also return whether one is StyleGAN's, whose folders are never classes.
    """
    if spec.metadata:
        file = locate(spec.metadata)
        file = next((each.file for each in documents if each.url == file.url), file)
        listing.consumed.update(d.name for d in documents if d.url == locate(spec.metadata).url)
        is_stylegan = file.is_file() and stylegan_labels(file) is not None
        return [MetadataFile(file, file.name)], is_stylegan
    found = [each for each in documents if is_metadata_file(each.name)]
    scopes = {scope(each.name) for each in found}
    named = (d for d in documents if d.name.rpartition("/")[2] == STYLEGAN_TABLE and not d.problem)
    labels = {d: stylegan_labels(d.file) for d in named if scope(d.name) not in scopes}
    labels = {document: rows for document, rows in labels.items() if rows is not None}
    listing.consumed.update(each.name for each in (*found, *labels))
    found += [document for document, rows in labels.items() if rows]
    optional = not listing.is_folder or bool(spec.include or spec.exclude or spec.pattern)
    files = [
        MetadataFile(each.file, each.name, scope(each.name), optional and not each.is_member)
        for each in [each for each in found if each.is_member] or found
    ]
    if len({file.scope for file in files}) < len(files):
        names = some([file.name for file in files])
        raise SpecError(f"Found several tables: {names}. Choose one with metadata (--metadata).")
    return files, bool(labels)


def read_captions(store: Store, listing: Listing, scan: Scan, encoding: str | None) -> None:
    """Add the captions of image files. Only new and changed ones are read."""
    by_stem = {
        p.rpartition(".")[0]: p
        for end in CAPTION_SUFFIXES[::-1]
        for p in listing.nearby
        if p.endswith(end) and p not in listing.consumed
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
    if not (problem := size_problem(file.name, stat.size)):
        try:
            return "=" + file.read().decode("latin-1")
        except (OSError, AccessError) as error:
            problem = getattr(error, "strerror", "access is denied")
    raise SpecError(
        f"The caption {path_id(file.url)} cannot be read: {problem}. Repair it, or remove it."
    )
