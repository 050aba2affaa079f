"""A correction to the decoder reaches the cached latents that it affects, and no others."""

import shutil
import struct
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image, ImageCms, TiffImagePlugin

from latentry.images import color, corrections
from support import by_id, encode, picture, put


@pytest.mark.parametrize("form", [None, "zip"])
@pytest.mark.usefixtures("decoding_here")
def test_only_the_affected_images_are_encoded_again(form):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    put("photos/plain.png", 0)
    picture(1).save("photos/srgb.png", icc_profile=bytes(profile))
    curve = profile.index(b"para")
    profile[curve + 8 : curve + 16] = struct.pack(">HHI", 0, 0, 1 << 16)  # a plain gamma of 1
    picture(2).save("photos/linear.png", icc_profile=bytes(profile))
    deep = Image.fromarray(np.full((16, 16), 65535 // 4, np.uint16))
    deep.save("photos/black_is_zero.tif")
    deep.save("photos/white_is_zero.tif", tiffinfo={TiffImagePlugin.PHOTOMETRIC_INTERPRETATION: 0})
    source = shutil.make_archive("photos", form, "photos") if form else "photos"

    with (  # the decoder as it was
        patch.dict(corrections.CORRECTIONS, clear=True),
        patch("latentry.images.samples.is_white_zero", return_value=False),
        patch.object(color, "_to_srgb", return_value=None),
    ):
        before = by_id(encode(source)[0])
    latents, counts = encode(source)
    after, fresh = by_id(latents), by_id(encode(source, store="fresh")[0])
    np.testing.assert_equal(after, fresh)
    assert counts.encoded == 2
    changed = {id_ for id_ in after if not np.array_equal(before[id_], after[id_])}
    assert changed == {"linear.png", "white_is_zero.tif"}
