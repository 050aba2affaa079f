"""Tiny files that declare huge contents, in processes with two cores, 2 GB and little time."""

import cProfile
import gzip
import io
import math
import os
import pstats
import resource
import struct
import sys
import tarfile
import zipfile
import zlib
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import latentry
from latentry.images import resize
from latentry.images.decode import decode
from latentry.schemas import Recipe
from support import first_by_default, indexed, numpy_project, photo_folder, picture, put, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")

MEBIBYTE = bytes(1 << 20)
DECODE = """
import sys
from latentry.images.decode import decode
from latentry.schemas import Recipe
print(decode(open(sys.argv[1], "rb").read(), Recipe(size=224)).pixels.min())
"""


@cache
def allowed_seconds():
    """Twenty times what this host takes to start a run: about 30 s on a quick one."""
    code = "import latentry.api.job, time; print(time.process_time())"
    return math.ceil(20 * float(python("-c", code).out))


def with_caps(*arguments, code=0):
    """The time is the processor's, so that waiting for a busy machine does not count."""
    seconds = allowed_seconds()

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # BLAS reserves by the core

    return python(*arguments, code=code, preexec_fn=cap)


def capped(*arguments, code=0):
    result = with_caps("-m", "latentry", *arguments, code=code)
    assert "Traceback" not in result.err
    return result


def run(path, code=0):
    numpy_project(images={"path": path, "max_rejected": 0.5})
    return capped("run", "--json", code=code)


def white_png(side, channels):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    packer, row = zlib.compressobj(1), b"\0" + b"\xff" * side * channels
    pixels = b"".join(packer.compress(row) for _ in range(side)) + packer.flush()
    header = struct.pack(">IIBBBBB", side, side, 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, (b"IHDR" + header, b"IDAT" + pixels, b"IEND"))
    )


def zip_with(path, name, head, mebibytes):
    archive = zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open(name, "w", force_zip64=True) as member:
        member.writelines([head, *[MEBIBYTE] * mebibytes])


def npy_header(shape, fortran_order=False):
    header = {"descr": "|u1", "fortran_order": fortran_order, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return stream.getvalue()


@pytest.mark.weekly
def test_a_png_of_253_megapixels():
    put("photos/small.png", 0)
    Path("photos/large.png").write_bytes(white_png(15_900, channels=3))
    assert with_caps("-c", DECODE, "photos/large.png").out == "255\n"
    assert run("photos").json["encoded"] == 2


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "CMYK"])
@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_resizing_in_strips_gives_the_same_pixels(monkeypatch, mode, fit):
    noise = np.random.default_rng(0).integers(0, 256, (211, 157, 4), np.uint8)
    Image.fromarray(noise).convert(mode).save(file := io.BytesIO(), "tiff")
    recipe = Recipe(size=(24, 32), fit=fit)
    whole = decode(file.getvalue(), recipe).pixels
    monkeypatch.setattr(resize, "LARGE_PIXELS", 0)
    monkeypatch.setattr(resize, "_STRIP_PIXELS", 5000)
    assert whole.shape == (24, 32, 3)
    np.testing.assert_array_equal(decode(file.getvalue(), recipe).pixels, whole)


@pytest.mark.extended
@pytest.mark.weekly
def test_a_zip_with_a_huge_member():
    picture(0).save(image := io.BytesIO(), "png")
    zip_with("a.zip", "small.png", image.getvalue(), 0)
    zip_with("a.zip", "huge.png", image.getvalue(), 1024)
    assert run("a.zip").json["rejected"] == 1
    [rejected] = latentry.load("photos").report.rejected
    assert rejected.id == "huge.png"
    assert "limit of 512 MiB" in rejected.reason


@pytest.mark.extended
def test_an_npz_with_a_huge_member():
    zip_with("a.npz", "x.npy", npy_header((1, 20_000, 18_000, 3)), 1030)
    assert "a.npz x has the shape" in run("a.npz", code=2).err
    assert "1 GiB limit" in capped("convert", "a.npz", "--name", "a", code=1).err
    zip_with("f.npz", "x.npy", npy_header((1 << 20, 16, 16, 3), fortran_order=True), 1)
    assert "limit of 512 MiB" in capped("convert", "f.npz", "--name", "a", code=1).err


@pytest.mark.extended
@pytest.mark.parametrize("shape", [(2, 200_000, 200_000, 3), (10**10, 8, 8, 3)])
def test_an_hdf5_array_that_is_never_filled(shape):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("images", shape, np.uint8, chunks=(1, 8, 8, 3))
    error = " ".join(run("a.h5", code=2).err.split())
    assert f"a.h5 images has the shape {shape}" in error
    assert "over the limit of" in error


@pytest.mark.extended
@pytest.mark.weekly
def test_a_huge_file_in_a_compressed_tar_is_not_unpacked():
    picture(0).save(image := io.BytesIO(), "png")
    small, huge = tarfile.TarInfo("small.png"), tarfile.TarInfo("backup.sql")
    small.size, huge.size = image.tell(), 4 << 30
    head = small.tobuf() + image.getvalue() + bytes(-small.size % 512) + huge.tobuf()
    zeros = gzip.compress(MEBIBYTE * 16) * 256
    Path("a.tar.gz").write_bytes(gzip.compress(head) + zeros + gzip.compress(bytes(1024)))
    assert run("a.tar.gz").json["encoded"] == 1
    assert max(file.stat().st_size for file in Path(".latentry").rglob("*")) < 1 << 20


ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9)
)


@pytest.mark.parametrize(
    "text",
    ["images: " + "[" * 3000 + "]" * 3000, ALIASES, "images: &a [*a]"],
    ids=["deep", "aliases", "loop"],
)
@pytest.mark.extended
def test_yaml_without_an_end(text):
    Path("latentry.yaml").write_text(text)
    assert "latentry.yaml is not valid YAML: it is over the limit" in capped("run", code=2).err


@pytest.mark.extended
def test_the_widest_flat_latents():
    photo_folder(count=40)
    Path("wide.py").write_text("def encode(x): return x.reshape(len(x), -1)[:, :65_472]")
    flags = ["--name", "wide", "--encoder", "py:wide:encode", "--size", "148", "--json"]
    assert capped("encode", "photos", *flags).json["encoded"] == 40


def folders_with_metadata(root, count, images=1):
    picture(0).save(image := io.BytesIO(), "png")
    for number in range(count):
        (folder := Path(root, str(number))).mkdir(parents=True)
        for name in range(images):
            (folder / f"{name}.png").write_bytes(image.getvalue())
        (folder / "metadata.csv").write_text(f"file_name,age\n0.png,{number}\n")


@pytest.mark.weekly
def test_a_metadata_file_in_each_of_2000_folders():
    folders_with_metadata("photos", 2000)
    assert run("photos").json["images"] == 2000
    assert latentry.load("photos")["train"].get("1999/0.png")["age"] == 1999


@pytest.mark.extended
def test_joining_many_metadata_files_is_linear():
    def calls(folders):
        folders_with_metadata(f"n{folders}", folders, images=10)
        with cProfile.Profile() as profile:
            indexed(f"n{folders}")
        return pstats.Stats(profile).total_calls

    calls(1)  # imports
    assert calls(400) < 10.5 * calls(40)


@pytest.mark.parametrize(
    "arguments",
    first_by_default(
        ("scan", "d/{00000..99999}/{00000..99999}.tar"),
        ("scan", "d", "--include", "**/a" * 30),
        ("scan", "d", "--pattern", "{a," * 500 + "b" + "}" * 500),
        ("encode", "d", "--name", "a", "--encoder", "mae", "--size", 100_000),
        ("encode", "d", "--name", "a", "--encoder", "mae", "--size", 8, "--resize", 100_000),
    ),
)
@pytest.mark.extended
def test_oversized_settings(arguments):
    put("d/0/0.png", 0)
    assert "limit" in capped(*arguments, code=2).err


@pytest.mark.extended
def test_long_ranges_and_many_fields_stay_within_the_caps():
    name = "_".join("a" * 42)
    for path in ("000007.png", f"{name}.png", f"{name}.jpg"):
        put(f"d/{path}", len(path))
    ranges = ("--include", "{000000..999999}.png") * 20
    assert "1 image in" in capped("scan", "d", *ranges).out
    fields = "_".join(f"{{f{number}}}" for number in range(12))
    assert "1 image in" in capped("scan", "d", "--pattern", f"{fields}.png").out
