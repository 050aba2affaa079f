"""Decoding, on images made here and on public test files."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from latentry.images import decode as decoding
from latentry.images.pictures import image_bytes
from latentry.images.samples import PixelOptions
from latentry.schemas import Recipe
from support import picture


def decoded(data, size=None, **options):
    """At its own size, unless one is given."""
    if size is None:
        size = decoding.upright_size(io.BytesIO(data))[1::-1]
    pixels, note = decoding.decode(data, Recipe(size=size, **options))
    assert pixels is not None, note
    return pixels.astype(int)


def on_white(path):
    if (image := Image.open(path)).mode == "I;16":
        return np.asarray(image)[..., None] / 257
    image = image.convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


def test_exif_orientation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = picture(0).resize((32, 16))
    data = image_bytes(upright.transpose(Image.Transpose.ROTATE_90), "jpeg", exif=exif, quality=98)
    assert np.abs(decoded(data) - np.asarray(upright)).mean() < 8


def test_sixteen_bits_give_a_gradient():
    ramp = np.linspace(0, 65535, 256).astype(np.uint16)[None]
    assert decoded(image_bytes(Image.fromarray(ramp), "png"))[0, :, 0].tolist() == list(range(256))
    dark = image_bytes(Image.fromarray(ramp // 100), "png")
    assert "nearly black" in decoding.decode(dark, Recipe(size=4)).note


@pytest.mark.parametrize("fast", [False, True])
def test_a_checkerboard_reduces_to_even_grey(fast):
    board = image_bytes(Image.fromarray(np.indices((999, 999)).sum(0) % 2 == 0), "png")
    assert np.abs(decoded(board, 224, fast=fast) - 127.5).max() <= 3


def test_crop_pad_and_stretch():
    bands = np.repeat(np.uint8([[0, 100, 100, 200]]), 8, 1).repeat(16, 0)
    data = image_bytes(Image.fromarray(bands), "png")
    assert (decoded(data, 16) == 100).all()
    assert decoded(data, 32, fit="pad")[[0, 16, 31], 0, 0].tolist() == [255, 0, 255]
    assert decoded(data, 16, fit="stretch")[0, [0, 8, 15], 0].tolist() == [0, 100, 200]
    for fit in ("crop", "pad", "stretch"):
        assert (decoded(data, (16, 32), fit=fit)[..., 0] == bands).all()


def test_fast_mode_stays_close():
    data = image_bytes(picture(1).resize((1200, 900)), "jpeg", quality=95)
    assert 0 < np.abs(decoded(data, 64, fast=True) - decoded(data, 64)).mean() < 2


def png_claiming(side):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    header = struct.pack(">I", 13) + chunk + struct.pack(">I", zlib.crc32(chunk))
    real = image_bytes(picture(0), "png")
    return real[:8] + header + real[33:]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (image_bytes(picture(0, 200), "jpeg")[:-500], "truncated"),
        (png_claiming(16001), "256 megapixels"),
        (png_claiming(100000), "256 megapixels"),
        (b"", "empty"),
        (b"<!DOCTYPE html><html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reasons(data, reason):
    pixels, note = decoding.decode(data, Recipe(size=8))
    assert pixels is None
    assert reason in note


def png_of_16_bit_colour(values):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (b"IHDR" + header, b"IDAT" + rows, b"IEND")))


def test_value_range_on_twelve_bit_files():
    values = np.random.default_rng(0).integers(0, 4096, (8, 8, 3), np.uint16)
    grey = image_bytes(Image.fromarray(values[..., 0]), "tiff")
    recipe, options = Recipe(size=8), PixelOptions((0, 4095))
    for data, expected in ((png_of_16_bit_colour(values), values), (grey, values[..., :1])):
        assert "outside 0 to 100" in decoding.decode(data, recipe, PixelOptions((0, 100))).note
        pixels, note = decoding.decode(data, recipe, options)
        assert note is None
        assert np.abs(pixels - expected / 4095 * 255).max() <= 0.501
    assert "nearly black" in decoding.decode(png_of_16_bit_colour(values), recipe).note
    assert (
        "decodes to 8 bits" in decoding.decode(image_bytes(picture(0), "png"), recipe, options).note
    )


def test_white_is_zero_in_sixteen_bits():
    data = image_bytes(Image.fromarray(np.uint16([[0, 65535]])), "tiff")
    black_is_zero = struct.pack("<HHIH", 262, 3, 1, 1)
    assert decoded(data.replace(black_is_zero, black_is_zero[:-2] + b"\0\0"))[0, :, 0].tolist() == [
        255,
        0,
    ]


def test_a_linear_profile_with_srgb_in_its_name():
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    grey = Image.new("RGB", (2, 2), (55, 55, 55))
    assert (decoded(image_bytes(grey, "png", icc_profile=bytes(profile))) == 55).all()
    curve = profile.index(b"para")
    profile[curve + 8 : curve + 16] = struct.pack(">HHI", 0, 0, 1 << 16)  # a plain gamma of 1
    assert (decoded(image_bytes(grey, "png", icc_profile=bytes(profile))) == 128).all()


def test_16_bits_that_would_turn_black_are_rejected_unless_they_are_black():
    faint, black = (Image.fromarray(np.full((2, 2), value, np.uint16)) for value in (30, 0))
    assert "value_range" in decoding.decode(image_bytes(faint, "png"), Recipe(size=2)).note
    assert not decoded(image_bytes(black, "png")).any()


def test_a_png_with_megabytes_of_text_and_profile():
    (info := PngImagePlugin.PngInfo()).add_text("notes", "x" * (2 << 20), zip=True)
    data = image_bytes(picture(0), "png", pnginfo=info, icc_profile=bytes(2 << 20))
    np.testing.assert_array_equal(decoded(data, 16), picture(0))


def test_camera_raw_under_another_name():
    data = image_bytes(picture(0), "tiff", tiffinfo={50706: b"\1\4\0\0"})
    assert decoding.decode(data, Recipe(size=8)) == (
        None,
        "it is camera raw, of which only the thumbnail can be decoded",
    )


def test_further_pages_and_bands_get_a_warning():
    pages = image_bytes(picture(0), "tiff", save_all=True, append_images=[picture(1)])
    assert "first of its frames or pages" in decoding.decode(pages, Recipe(size=8)).note
    declared = image_bytes(
        Image.merge("RGBA", [*picture(0).split(), Image.new("L", (16, 16), 9)]), "tiff"
    )
    assert decoding.decode(declared, Recipe(size=8)).note is None
    alpha = struct.pack("<HHIH", 338, 3, 1, 2)
    for other in (alpha[:-2] + b"\0\0", b"\xff\xff" + alpha[2:]):  # unspecified, and no tag at all
        data = declared.replace(alpha, other)
        assert "fourth band" in decoding.decode(data, Recipe(size=16)).note
        pixels, note = decoding.decode(data, Recipe(size=16), PixelOptions(channel_order="rgbx"))
        assert note is None
        assert (pixels == np.asarray(picture(0))).all()


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_ppm_and_pgm(mode):
    image = picture(0).convert(mode)
    assert (decoded(image_bytes(image, "ppm")) == np.asarray(image.convert("RGB"))).all()


def test_heic_without_the_extra_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(decoding, "_heif_is_available", lambda: False)
    assert ".[heif]" in decoding.decode(b"\0\0\0\x18ftypheic", Recipe(size=8)).note


@pytest.fixture
def formats(real_data):
    return real_data / "formats"


def test_both_byte_orders_of_a_12_bit_tiff_agree(formats):
    files = [formats / "depth16" / name for name in ("16bit.MM.cropped.tif", "16bit.deflate.tif")]
    options = PixelOptions(value_range=(0, 4095))
    big, little = (decoding.decode(f.read_bytes(), Recipe(size=64), options).pixels for f in files)
    assert big.max() > 40
    np.testing.assert_array_equal(big, little)


def test_every_public_image_decodes(formats):
    containers = {"archives", "hdf5", "junk", "reference", "tfds", "tfrecord"}
    files = [each for each in formats.glob("*/*") if each.parent.name not in containers]
    assert len(files) > 170
    results = {each.name: decoding.decode(each.read_bytes(), Recipe(size=24)) for each in files}
    notes = {name: each.note for name, each in results.items() if each.note}
    framed = {name for name, note in notes.items() if "first of its frames" in note}
    animated = {each.name for each in formats.glob("animated/*")}
    assert framed == {*animated, "multipage.tiff", "sugarshack.mpo", "zPug_3.heic"}
    dark = {name for name, each in results.items() if each.pixels is None}
    assert all("value_range" in notes[name] for name in notes.keys() - framed | dark)
    assert dark == {
        "16bit.cropped.tif",
        "16bit.MM.cropped.tif",
        "16bit.deflate.tif",
        "12in16bit.tif",
    }
    grey = [name for name in results if "gray" in name or "soccer" in name]
    assert all(np.ptp(results[name].pixels, axis=2).max() <= 1 for name in grey)


def test_public_images_match_their_references(formats):
    pairs = [
        (each, formats / f"reference/pngsuite_rgba/{each.stem}.bmp", 1)
        for each in formats.glob("pngsuite/*")
    ]
    pairs += [
        (next(formats.glob(f"jpeg_*/{each.stem}.jpg")), each, 3)
        for each in formats.glob("reference/jpeg/*")
    ]
    pairs += [
        (
            formats / "depth16/tiff_16bit_RGB.tiff",
            formats / "reference/tiff/tiff_16bit_RGB_target.png",
            0,
        )
    ]
    pairs += [(each, each, 0.5) for each in formats.glob("a[ln]*/*")]  # alpha, and first frames
    errors = {
        file.name: np.abs(
            decoded(file.read_bytes(), color_profiles=False) - on_white(reference)
        ).mean()
        - limit
        for file, reference, limit in pairs
    }
    assert {name: error for name, error in errors.items() if error > 0} == {}


@pytest.mark.parametrize(
    ("first", "second", "limit"),
    [
        *((f"exif/Landscape_{n}.jpg", "exif/Landscape_1.jpg", 3) for n in (3, 6, 8)),
        ("exif/Portrait_6.jpg", "exif/Portrait_1.jpg", 3),
        ("exif/hopper_orientation_6.jpg", "exif/hopper.jpg", 5),
        ("exif/g4_orientation_6.tif", "exif/g4_orientation_1.tif", 1),
        ("webp/hopper.webp", "exif/hopper.jpg", 5),
        ("avif/hopper.avif", "exif/hopper.jpg", 5),
        ("avif/rot1mir0.avif", "avif/rot0mir0.avif", 5),
        ("bmp/pal8os2.bmp", "bmp/pal8.bmp", 0),
        ("tiff/tiff_strip_cmyk_jpeg.tif", "jpeg_cmyk/pil_sample_cmyk.jpg", 5),
    ],
)
def test_public_twins_agree(formats, first, second, limit):
    one, other = (decoded((formats / each).read_bytes(), 64, fit="pad") for each in (first, second))
    assert np.abs(one - other).mean() <= limit


def test_colour_profiles_apply_only_where_they_fit(formats):
    def change(pattern):
        data = next(formats.glob(f"icc/{pattern}*")).read_bytes()
        return np.abs(decoded(data) - decoded(data, color_profiles=False)).mean()

    assert min(change("prophoto"), change("adobergb")) > 1
    assert change("greyprofile") == change("n04254680") == 0
