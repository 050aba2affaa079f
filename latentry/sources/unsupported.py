"""Name the formats that people bring but Latentry does not read, and say what to do with them."""

import re
from typing import NamedTuple


class Unsupported(NamedTuple):
    noun: str
    advice: str
    name: str = "(?!)"  # a regular expression for the end of the file's name
    head: bytes = b"(?!)"  # and one for its first bytes


_AS_FILES = "Convert the images to PNG or JPEG files."
COCO_FILE = "COCO JSON file"

_AS_ARRAYS = "and pass the arrays to latentry.encode, or save them as .npz."
_FORMATS = (
    Unsupported(
        "camera raw file",
        "Only its thumbnail could be decoded. Develop it to TIFF or JPEG, with rawpy or darktable.",
        r"\.(nef|nrw|dng|cr[23w]|arw|sr[2fw]|orf|rw2|raf|pef|3fr|iiq|x3f)",
    ),
    Unsupported(
        "DICOM file",
        "Choose a window and export PNG files, with pydicom or dcmtk.",
        r"\.(dcm|dicom)",
        rb".{128}DICM",
    ),
    Unsupported(
        "NIfTI or other volume file",
        f"Read the slices with nibabel or SimpleITK, {_AS_ARRAYS}",
        r"\.(nii|nii\.gz|nrrd|mha|mhd)",
    ),
    Unsupported(
        "MNIST idx file",
        f"Read it with numpy.frombuffer(data, 'uint8', offset=16), {_AS_ARRAYS}",
        r"ubyte(\.gz)?",
        rb"\0\0\x08[\x01-\x04]\0",
    ),
    Unsupported(
        "pickle or CIFAR batch file",
        f"Latentry never unpickles a source. Load it yourself if you trust it, {_AS_ARRAYS}",
        r"(\.(pkl|pickle|pt|pth|joblib)|(data|test)_batch(_[0-9]+)?(\.bin)?)",
        rb"\x80[\x02-\x05][}\]c(\x95]",
    ),
    Unsupported(
        COCO_FILE,
        "Only its boxes can be read, with boxes (--boxes) and the images as the source.",
        head=rb'(\xef\xbb\xbf)?\s*\{\s*"(info|licenses|images|annotations|categories)"\s*:\s*[\[{]',
    ),
    Unsupported(
        "ArrayRecord file",
        "Prepare the dataset with file_format='tfrecord', or pass tfds.data_source's rows.",
        r"\.array_?record(-[0-9]+-of-[0-9]+)?",
    ),
    Unsupported(
        "Arrow file",
        "Pass datasets.load_from_disk(...) to latentry.encode, or save it with to_parquet.",
        r"\.(arrow|feather)",
    ),
    Unsupported("old MATLAB file", "Save it with -v7.3, which is HDF5.", head=rb"MATLAB [45]"),
    Unsupported("LMDB or RecordIO file", _AS_FILES, r"\.(l?mdb|rec)"),
    Unsupported("RAR, 7z or Zstandard archive", "Unpack it first.", r"\.(rar|7z|zst)"),
    Unsupported(
        "video",
        "For a row for each second, set frames (--frames 1).",
        r"\.(mp4|m4v|avi|mov|mkv|webm|mpe?g|wmv|m2?ts)",
    ),
    Unsupported(
        "unsupported image file",
        _AS_FILES,
        r"\.(jp2|j2k|jxl|exr|hdr|psd|svg|tga|pcx|ico|fits|svs|ndpi|czi|nd2)",
    ),
)
_NAMES = re.compile("|".join(f"(?P<_{n}>{kind.name})$" for n, kind in enumerate(_FORMATS)))
BY_NOUN = {kind.noun: kind for kind in _FORMATS}


def unsupported(path: str, head: bytes = b"") -> Unsupported | None:
    """Return the format that a file's name or first bytes show, if it is one that is not read."""
    if match := _NAMES.search(path[-40:].lower()):
        return _FORMATS[int(str(match.lastgroup)[1:])]
    if not head:
        return None
    return next((kind for kind in _FORMATS if re.match(kind.head, head, re.DOTALL)), None)
