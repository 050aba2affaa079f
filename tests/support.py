"""What several test files need: tiny images, projects and processes."""

import inspect
import io
import json
import os
import signal
import socket
import subprocess
import sys
import tarfile
import time
from collections import Counter
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch
from uuid import uuid4

import numpy as np
import pytest
import yaml
from PIL import Image, ImageDraw

import latentry
from latentry.images.pictures import image_bytes
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import index_images, read_index
from latentry.schemas import Published, Recipe
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import metadata_of
from latentry.sources.question import AmbiguousSourceError
from latentry.store.fs import locate, remote
from latentry.store.layout import Store
from latentry.store.outputs import load_output
from latentry.support.globs import expand_braces

ROOT = Path(__file__).parent.parent
SCALE = int(os.environ.get("LATENTRY_TEST_SCALE", "1"))
SECRET = "not-a-real-secret-7f3a"
TINY_MAE = {
    "kind": "mae",
    "preprocess": {"size": 8},
    "patch": 4,
    "width": 8,
    "depth": 1,
    "steps": 4,
}


class Result(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def first_by_default(*values):
    """Parameters of a costly test. All but the first are among the extended tests."""
    return [values[0], *(pytest.param(value, marks=pytest.mark.extended) for value in values[1:])]


def picture(seed, size=16):
    """Smooth, and unlike that of any other seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize((size, size), Image.Resampling.BILINEAR)


def scene(seed, size=96):
    """Like a photo, it has corners all over, and its own colours."""
    random = np.random.default_rng(seed)
    image, colours = picture(seed, size), random.integers(30, 200, (4, 3))
    for n in range(40):
        points = random.integers(0, size, 2) + random.integers(-size // 6, size // 6, (3, 2))
        ImageDraw.Draw(image).polygon(points.ravel().tolist(), tuple(colours[n % 4]))
    return image


def histogram(images):
    """An encoder whose latent barely changes with a mirror or a crop."""
    return np.concatenate([(images // 32 == n).mean((1, 2)) for n in range(8)], axis=1)


def mask(seed, size=16):
    """Black and white."""
    return picture(seed, size).convert("L").point(lambda value: 255 * (value > 127))


def put(path, seed, size=16):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    picture(seed, size).save(path)


def photo_folder(root="photos", count=12):
    """Two splits of two classes. Returns the ids."""
    ids = [
        f"{'val' if n % 3 == 2 else 'train'}/{'dog' if n % 2 else 'cat'}/{n}.png"
        for n in range(count)
    ]
    for seed, id_ in enumerate(ids):
        put(Path(root, id_), seed)
    return ids


def write_project(encoder, file="latentry.yaml", images=None, extra=None, **latents):
    project = {
        "images": {"pics": images or {"path": "photos"}},
        "encoders": {"enc": encoder},
        "latents": {"photos": {"images": "pics", "encoder": "enc", **latents}},
    }
    Path(file).write_text(yaml.safe_dump(project | (extra or {})))


def numpy_project(size=16, scale=None, encoder_version=None, **options):
    """A project whose encoder is `pooled` times the number in scale.npy."""
    if scale or not Path("scale.npy").exists():
        np.save("scale.npy", float(scale or 1))
    encode_ = "def encode(images):\n    return pooled(images) * SCALE\n"
    scale_ = "import numpy\nSCALE = numpy.load('scale.npy')\n"
    Path("model.py").write_text(scale_ + inspect.getsource(pooled) + encode_)
    encoder = {"kind": "py", "function": "model:encode", "weights": ["scale.npy"]}
    told = {"preprocess": {"size": size}, "notes": "Four means.", "version": encoder_version}
    write_project(encoder | told, **options)


def flip_bit(path, offset):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 1
    Path(path).unlink()  # it may be a hard link
    Path(path).write_bytes(data)


def python(*arguments, code=0, timeout=300, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert done.returncode == code, done.stderr[-3000:]
    return Result(done.stdout, done.stderr)


@contextmanager
def background(*arguments, **options):
    """A Python process in a group of its own, all of which ends with the block."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], start_new_session=True, **options
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def pooled(images):
    """An encoder: the mean colour of each quarter, in 0..1."""
    count, height, width, _ = images.shape
    return (
        images.reshape(count, 2, height // 2, 2, width // 2, 3).mean((2, 4)).reshape(count, 12)
        / 255
    )


def encode(source="photos", encoder=pooled, name="photos", **options):
    """Returns the latents, and what the run did."""
    latents = latentry.encode(source, name=name, encoder=encoder, **{"size": 16, **options})
    store = options.get("store", ".latentry")
    return latents, load_output(Store.at(store), [name, "release"], Published, "").counts


def by_id(latents, column="latent"):
    return {row["id"]: row[column] for split in latents.values() for row in split}


def assert_same(first, second, arrange=lambda rows: rows):
    assert first.splits == second.splits
    assert first.schema == second.schema
    for split in first:
        ours, theirs = arrange(first[split]).to_numpy(), arrange(second[split]).to_numpy()
        np.testing.assert_allclose(ours.pop("latent"), theirs.pop("latent"), rtol=1e-4, atol=1e-5)
        np.testing.assert_equal(ours, theirs)


def assert_same_rows(first, second):
    """Like `assert_same`, in any order."""
    assert_same(first, second, lambda rows: rows.take(np.argsort([row["id"] for row in rows])))


def indexed(path, **options):
    """The store, a source's index, and its table."""
    store = Store.at(".latentry")
    store.prepare()
    index = index_images(store, "pics", ImagesSpec(path=str(path), **options))
    return store, index, read_index(store, index)


def placed(path, **options):
    """Each image's split and class, by id."""
    rows = indexed(path, **options)[2].to_pylist()
    return {row["id"]: (row["split"], row["label"]) for row in rows}


def columns(path, **options):
    """Each image's metadata, by id."""
    table = indexed(path, **options)[2]
    return dict(zip(table["id"].to_pylist(), metadata_of(table).to_pylist(), strict=True))


def warned(path, **options):
    return " ".join(indexed(path, **options)[1].warnings)


def understood(path, **options):
    """The splits and the classes, after checking that the printed pattern gives the same."""
    index = indexed(path, **options)[1]
    assert indexed(path, **options | {"pattern": index.patterns})[1].digest == index.digest
    return " ".join(index.splits), " ".join(index.labels)


def question(path, **options):
    """The error that a source with several readings raises."""
    with pytest.raises(AmbiguousSourceError) as raised:
        indexed(path, **options)
    return raised.value


def readings(path, **options):
    """What `placed` gives for each reading that is offered, after checking its counts."""
    found = []
    for reading in question(path, **options).readings:
        found.append(placed(path, **options | reading.options))
        assert Counter(split for split, _ in found[-1].values()) == reading.splits
    return found


def write_texts(root, files):
    for name, text in files.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_text(text)


def pixels_of(path, size=16, **options):
    store, index, table = indexed(path, **options)
    decoded = PixelSource(store, index.source, Recipe(size=size)).decode(table)
    return np.stack([each.pixels for each in decoded])


def write_tar(path, members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))


def write_tree(root, *globs):
    """An image at each path that the braces expand to, or in it if it ends with a slash.

    A path through NAME.tar is a member of that archive, and NAME.npy holds one image. A glob that
    starts with ! makes masks.
    """
    makers = {
        path: mask if glob.startswith("!") else picture
        for glob in globs
        for path in expand_braces(glob.removeprefix("!"))
    }
    paths = [f"{path}{n}.png" if path.endswith("/") else path for n, path in enumerate(makers)]
    archives = {}
    for seed, (path, make) in enumerate(zip(paths, makers.values(), strict=True)):
        archive, inside, member = path.partition(".tar/")
        Path(root, archive).parent.mkdir(parents=True, exist_ok=True)
        if inside:
            archives.setdefault(archive, {})[member] = image_bytes(make(seed), "png")
        elif path.endswith(".npy"):
            np.save(Path(root, path), np.asarray(make(seed))[None])
        else:
            make(seed).save(Path(root, path))
    for archive, members in archives.items():
        write_tar(Path(root, f"{archive}.tar"), members)
    return paths


def materialise(*keys, **options):
    """A run of its own, with a Dagster database that knows nothing of earlier ones."""
    import dagster as dg

    from latentry.assets import build_definitions

    job = build_definitions().resolve_job_def("photos")
    selection = [dg.AssetKey.from_user_string(key) for key in keys]
    return job.execute_in_process(asset_selection=selection, **options)


def onnx_model(path, gain=1.0):
    """An NCHW model that scales its input, and returns a (3, 4, 4) feature map."""
    import onnx
    from onnx import TensorProto, helper

    nodes = [
        helper.make_node("AveragePool", ["x"], ["m"], kernel_shape=[4, 4], strides=[4, 4]),
        helper.make_node("Mul", ["m", "gain"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "pool",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3, 16, 16])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(np.float32([gain / 255]), "gain")],
    )
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def unprivileged(*arguments, **options):
    """`python`, in a process that file permissions apply to, even if the tests run as root."""
    # Without these two capabilities, root is like any other owner of a file.
    drop = "import ctypes, os, sys; [ctypes.CDLL(None).prctl(24, n, 0, 0, 0) for n in (1, 2)]"
    launcher = f"{drop}; os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    return python(*(("-c", launcher) if os.geteuid() == 0 else ()), *arguments, **options)


def bucket(kind="plain"):
    location = locate(f"s3://{kind}-{uuid4().hex[:8]}")
    location._request(
        lambda _: remote._filesystem("s3").call_s3("create_bucket", Bucket=location.name)
    )
    return location


def run_snippet(folder):
    """Run the code in an export's dataset card, and return its variables."""
    code = (folder / "README.md").read_text().split("\n```python\n")[1].split("\n```\n")[0]
    with chdir(folder):
        exec(code, names := {})
    return names


def numbered(count=20, name="rows", shard_bytes=150, **options):
    """A split in several shards, whose column `x` is the row's number."""
    with patch("latentry.tfrecord.shards.SHARD_BYTES", shard_bytes):
        return latentry.save({"x": np.arange(count)}, name=name, quiet=True, **options)["train"]


def numbers(batches):
    """The column `x` of each batch, whatever the framework."""
    return [np.asarray(batch["x"]).tolist() for batch in batches]
