"""Finds the images of a source."""

from latentry.errors import SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.digits import digits_folder
from latentry.sources.entries import Scan, with_column
from latentry.sources.files import is_hidden, scan_files
from latentry.sources.folders import natural_order, read_folders
from latentry.store.layout import Store
from latentry.store.location import Location, locate
from latentry.wording import counted, some


def source_root(store: Store, spec: ImagesSpec) -> Location:
    """The folder that the index's paths start from."""
    return locate(spec.path) if spec.path else digits_folder(store)


def scan_source(store: Store, spec: ImagesSpec) -> Scan:
    root = source_root(store, spec)
    if not root.is_dir():
        raise SpecError(f"{root} does not exist. Give the folder or file that holds the images.")
    files = {path: stat for path, stat in root.walk(hidden=False) if not is_hidden(path)}
    scan, others = scan_files(store, root, files)
    if not len(scan.table):
        raise SpecError(f"{root} holds no images. Give a folder with JPEG, PNG or other pictures.")
    folders = [id_.rpartition("/")[0] for id_ in scan.table["id"].to_pylist()]
    placements, warnings = read_folders(set(folders))
    table = with_column(
        scan.table, "split", [placements[each].split or "train" for each in folders]
    )
    table = with_column(table, "label", [placements[each].label for each in folders])
    if others:
        warnings.append(f"Passed over {counted(len(others), 'other file')}: {some(others)}.")
    labels = natural_order({each.label for each in placements.values() if each.label})
    return Scan(table, tuple(labels), warnings)
