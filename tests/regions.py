"""Detection sets in each format, and videos. A box is (x, y, width, height, class)."""

import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from support import picture, write_texts

FORMATS = ("coco", "yolo", "voc", "table")


def noisy(path, size, seed=0, orientation=1):
    """Save an image whose stored pixels have this size, and return it upright."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x112] = orientation
    pixels = np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path, exif=exif)
    return ImageOps.exif_transpose(Image.open(path))


def write_boxes(kind, root, boxes, sizes):
    """Annotate the images in root/images, by file name. Returns the value for `boxes`."""
    classes = sorted({box[4] for each in boxes.values() for box in each}, reverse=True)
    if kind == "coco":
        images = [
            {"id": n, "file_name": name, "width": sizes[name][0], "height": sizes[name][1]}
            for n, name in enumerate(boxes)
        ]
        entries = [
            {"image_id": n, "bbox": box[:4], "category_id": 2 * classes.index(box[4]) + 1}
            for n, each in enumerate(boxes.values())
            for box in each
        ]
        categories = [{"id": 2 * n + 1, "name": name} for n, name in enumerate(classes)]
        document = {"images": images, "annotations": entries, "categories": categories}
        files = {"annotations/instances.json": json.dumps(document)}
    elif kind == "yolo":
        files = {"data.yaml": f"train: images\nnames: {json.dumps(classes)}"}
        for name, each in boxes.items():
            scale = np.array(sizes[name] * 2)
            shares = [np.round([x + w / 2, y + h / 2, w, h] / scale, 6) for x, y, w, h, _ in each]
            lines = (
                " ".join(map(str, [classes.index(b[4]), *s]))
                for b, s in zip(each, shares, strict=True)
            )
            files[f"labels/{name.rpartition('.')[0]}.txt"] = "\n".join(lines)
    elif kind == "voc":
        files = {}
        for name, each in boxes.items():
            objects = "".join(
                f"<object><name>{label}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
                f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
                for x, y, w, h, label in each
            )
            size = "<size><width>{}</width><height>{}</height></size>".format(*sizes[name])
            files[f"Annotations/{name.rpartition('.')[0]}.xml"] = (
                f"<annotation>{size}{objects}</annotation>"
            )
    else:
        rows = (",".join(map(str, [name, *box])) for name, each in boxes.items() for box in each)
        files = {"boxes.csv": "\n".join(["file,x,y,width,height,class", *rows])}
    write_texts(root, files)
    return f"{root}/Annotations" if kind == "voc" else f"{root}/{next(iter(files))}"


def write_video(
    path, milliseconds, codec="libx264", rotation=0, size=(48, 32), seed=0, x264="", **options
):
    """Write a frame at each of these times, with a key frame in every twelve."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    is_constant = str(path).endswith((".avi", ".mpg"))
    with av.open(str(path), "w", options=options) as container:
        settings = {"g": "12"} | ({"x264-params": x264} if x264 else {})
        stream = container.add_stream(codec, 25, settings, width=size[0], height=size[1])
        unit = Fraction(1, 25 if is_constant else 1000)
        stream.codec_context.time_base = unit
        if rotation:
            stream.set_display_rotation(rotation)
        backdrop = np.asarray(picture(seed, 2 * max(size)))
        for number, time in enumerate(milliseconds):
            pixels = np.roll(backdrop, number, 1)[: size[1], : size[0]].copy()
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = round(time / 1000 / unit), unit
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def read_video(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
