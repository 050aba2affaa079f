"""The OpenVINO runtime and int8. The judges are the models' own frameworks."""

import json
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import latentry
from latentry.encoders import model_cache
from latentry.encoders.openvino import conversions, ir
from latentry.support.imports import import_keras, import_openvino
from models import lowest_cosine, photos, stored, transfer_model, vit_folder
from support import (
    ROOT,
    assert_same,
    by_id,
    flip_bit,
    onnx_model,
    picture,
    pooled,
    put,
    python,
    unprivileged,
    write_project,
)

pytestmark = pytest.mark.extended

# Runs a command, and then prints the frameworks that it imported.
COMMAND = """
import atexit, sys
from latentry.cli import main
atexit.register(lambda: print(sorted({"keras", "tensorflow", "torch"} & sys.modules.keys())))
main()
"""


@pytest.fixture(autouse=True)
def paths(openvino):
    model_cache._cache.clear()
    return photos()


def encode(encoder="vit", name="a", **options):
    return latentry.encode("photos", name=name, encoder=encoder, **options)


def saved_vit():
    return vit_folder(), {"output": ["cls", "tokens"]}


def saved_keras():
    transfer_model()[0].save("model.keras")
    return "model.keras", {}


def saved_model():
    transfer_model()[0].export("saved", verbose=False)
    return "saved", {}


def saved_onnx():
    onnx_model("model.onnx")
    return "model.onnx", {}


@pytest.mark.each_kind
@pytest.mark.parametrize(
    ("save", "framework"),
    [
        (saved_vit, "TensorFlow"),
        (saved_keras, "TensorFlow"),
        (saved_model, "TensorFlow"),
        (saved_onnx, "ONNX Runtime"),
    ],
)
def test_it_is_chosen_and_gives_the_frameworks_latents_under_the_same_key(paths, save, framework):
    encoder, options = save()
    converted = encode(encoder, **options)
    native = encode(encoder, store="other", runtime="native", **options)
    assert (converted.lineage.runtimes, native.lineage.runtimes) == (("OpenVINO",), (framework,))
    assert converted.lineage.key.digest == native.lineage.key.digest
    ours, theirs = (each["train"].to_numpy()["latent"] for each in (converted, native))
    for name in options.get("output", [slice(None)]):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4, atol=1e-5)


def test_a_later_run_imports_no_framework_and_names_its_runtime(paths):
    encode(vit_folder())
    put("photos/new.png", 50)
    printed = python("-c", COMMAND, "run").out
    assert "1 encoded, 6 reused" in printed
    assert "OpenVINO" in printed
    assert printed.endswith("[]\n")


@pytest.mark.parametrize("damage", ["bit", "other weights"])
def test_a_damaged_or_wrong_conversion_is_made_again(paths, damage):
    vit_folder("other", hidden_act="gelu_new", layer_norm_eps=1.0)
    encode("other", store="other_store")
    expected = stored(encode(vit_folder()), paths)
    ours, others = (
        sorted(Path(store, "cache/models").iterdir(), key=lambda file: b"<net" in file.read_bytes())
        for store in (".latentry", "other_store")
    )
    if damage == "bit":
        flip_bit(ours[0], -3)  # in the weights
    else:  # its digests agree, so only the probe can tell
        list(map(shutil.copy, others, ours))
    before = {file: file.read_bytes() for file in Path(".latentry/cache/models").iterdir()}
    model_cache._cache.clear()
    shutil.rmtree(".latentry/releases")
    np.testing.assert_allclose(stored(encode(), paths), expected, atol=1e-6)
    assert any(file.read_bytes() != data for file, data in before.items())


def test_a_damaged_checkpoint_is_noticed_although_it_is_not_loaded():
    encode(vit_folder())
    flip_bit(".latentry/checkpoints/a_encoder/1.0.0/model.safetensors", -1)
    put("photos/new.png", 50)
    assert "model.safetensors is missing or damaged" in python("-m", "latentry", "run", code=1).err


def test_a_conversion_that_differs_is_not_used_or_tried_again(paths, monkeypatch):
    tried, convert = [], ir.convert
    other = vit_folder("other", layer_norm_eps=1.0)
    monkeypatch.setattr(ir, "convert", lambda *given: tried.append(convert(*given)) or tried[0])
    encode(other, store="other_store")
    assert encode(vit_folder()).lineage.runtimes == ("TensorFlow",)
    put("photos/new.png", 50)
    assert (encode().lineage.runtimes, len(tried)) == (("TensorFlow",), 2)
    put("photos/newer.png", 51)
    with pytest.raises(latentry.LatentryError, match="outputs on the probe batch differ"):
        encode(runtime="openvino")


def test_a_failed_conversion_is_tried_again_after_an_upgrade(monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(ir, "convert", None)
        assert encode(vit_folder()).lineage.runtimes == ("TensorFlow",)
    installed = conversions.installed_version
    monkeypatch.setattr(
        conversions,
        "installed_version",
        lambda name="openvino": "99" if name == "keras" else installed(name),
    )
    put("photos/new.png", 50)
    assert "OpenVINO" in encode().lineage.runtimes


@pytest.mark.each_kind
def test_a_timm_model_in_int8(paths, transformers):
    exact, quick = (
        encode("hf:timm/resnet18.a1_in1k", name=precision, precision=precision)
        for precision in ("float32", "int8")
    )
    assert exact.lineage.runtimes == quick.lineage.runtimes == ("OpenVINO",)
    assert 0.9 < lowest_cosine(stored(quick, paths), stored(exact, paths)) < 1 - 1e-7


def test_a_gpu_is_left_to_the_framework(monkeypatch):
    monkeypatch.setattr("latentry.encoders.runtimes.has_gpu", lambda: True)
    assert encode(vit_folder()).lineage.runtimes == ("TensorFlow",)


def test_telemetry_is_off(tmp_path, monkeypatch):
    """Unless it is off, importing OpenVINO gives the user an id, in a folder of their home."""
    (home := tmp_path / "home").mkdir()
    script = (
        "from latentry.support.imports import import_openvino; import_openvino('nncf')\n"
        "import openvino, sys; print(bool(sys.modules['openvino_telemetry']))"
    )
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("OPENVINO_TELEMETRY_OPTOUT")
    assert python("-c", script).out == "False\n"
    assert not list(home.iterdir())


def test_int8_is_calibrated_once_for_later_runs_workers_and_embed(paths, cli):
    exact = encode(vit_folder(), name="exact")
    plan = cli("encode", "photos", "--name", "a", "--encoder", "vit", "--precision", "int8").out
    first = latentry.load("a")
    assert "cosine" in plan
    assert first.lineage.key.digest != exact.lineage.key.digest
    cosine = lowest_cosine(stored(first, paths), stored(exact, paths))
    assert 0.9 < cosine < 1 - 1e-7
    assert first.report.quantization.lowest_cosine == pytest.approx(cosine, abs=1e-5)

    for seed in range(20):
        put(f"photos/new{seed}.png", seed)
    cli("gc")
    printed = python("-c", COMMAND, "run", "a", "--workers", 2).out
    second = latentry.load("a")
    assert "a@1.1.0" in printed
    assert second.lineage.quantized == first.lineage.quantized
    assert second.report.quantization.neighbours_kept > 0.5
    model_cache._cache.clear()
    embedded = second.embed("photos/new3.png")[0]
    np.testing.assert_allclose(embedded, by_id(second)["new3.png"], atol=1e-6)


def test_another_calibration_is_another_key_and_a_shared_checkpoint_shares_it(paths, cli, caplog):
    first = encode(vit_folder(), precision="int8")
    paths[0].unlink()
    shared = encode("checkpoint:a_encoder@1.0.0", name="b", precision="int8")
    assert cli("diff", "a", "b", "--json").json["comparable"]
    again = encode(precision="int8", accept=True, encoder_version="2.0.0")
    assert again.version == "2.0.0"
    assert again.lineage.key.digest != first.lineage.key.digest == shared.lineage.key.digest

    latentry.load("b", checkpoint="a_encoder@1.0.0")
    assert "not comparable" not in caplog.text
    latentry.load("b", checkpoint="a_encoder@2.0.0")
    assert "not comparable" in caplog.text
    assert "calibrated on only 5 images" in " ".join(again.report.cautions)

    shutil.rmtree(".latentry/quantized/a_encoder/1.0.0")
    assert "to a new calibration" in cli("run", "b", "--dry-run").out
    with pytest.raises(latentry.SpecError, match=r"int8 model .* not in the store"):
        latentry.load("b").embed(paths[1])


def test_without_vnni_the_weights_get_seven_bits(monkeypatch, capsys):
    # Not in the real environment, which oneDNN would keep to for all later tests.
    limited = SimpleNamespace(environ={"ONEDNN_MAX_CPU_ISA": "avx2"})
    monkeypatch.setattr("latentry.encoders.openvino.quantization.os", limited)
    encode(vit_folder(), precision="int8")
    assert "can be slower than float32" in capsys.readouterr().err
    graph = import_openvino().Core().read_model(".latentry/quantized/a_encoder/1.0.0/model.xml")
    constants = [op.data for op in graph.get_ops() if op.get_type_name() == "Constant"]
    assert max(abs(each.astype(int)).max() for each in constants if each.dtype == "int8") == 64


@pytest.mark.slow
def test_sigkill_while_converting_or_calibrating(cli, monkeypatch):
    monkeypatch.setenv("FAULTY_PATHS", "/cache/models|/quantized")
    write_project({"kind": "onnx", "path": "model.onnx"}, precision="int8")
    onnx_model("model.onnx")
    moments = int(python(ROOT / "tests/faulty_run.py", "kill", 0).err.split()[-1])
    expected = latentry.load(shutil.copytree(latentry.load("photos").path, "./expected"))
    folders, survivors = [Path(".latentry/cache/models"), Path(".latentry/quantized")], set()
    for point in range(1, moments, 2):
        shutil.rmtree(".latentry")
        python(ROOT / "tests/faulty_run.py", "kill", point, code=-signal.SIGKILL)
        survivors.add(tuple(map(Path.exists, folders)))
        model_cache._cache.clear()
        cli("run")
        assert_same(latentry.load("photos"), expected)
    assert survivors >= {(True, False), (True, True)}


def test_a_damaged_int8_model_is_refused(paths):
    latents = encode(vit_folder(), precision="int8")
    flip_bit(".latentry/quantized/a_encoder/1.0.0/model.bin", 3)
    model_cache._cache.clear()
    with pytest.raises(latentry.DamagedError, match=r"model\.bin"):
        latents.embed(paths[0])


def test_int8_that_ruins_the_latents_is_held(paths):
    keras = import_keras()
    layers, first, last = keras.layers, keras.layers.Dense(16), keras.layers.Dense(8)
    means = [keras.Input((16, 16, 3)), layers.AveragePooling2D(8), layers.Flatten()]
    model = keras.Sequential([*means, first, layers.ReLU(), last])
    # Each output is the small difference of two large sums, which 8 bits cannot hold.
    common, apart = np.random.default_rng(0).normal(size=(2, 12, 8))
    first.kernel.assign(np.hstack([abs(common), abs(common) + apart / 50]))
    last.kernel.assign(np.vstack([np.eye(8), -np.eye(8)]))
    model.save("model.keras")
    options = {"precision": "int8", "normalize": "none"}
    with pytest.raises(latentry.LatentryError, match=r"(?s)held.*int8"):
        encode("model.keras", **options)
    assert encode("model.keras", accept=True, **options).report.quantization.mean_cosine < 0.99


def test_bright_images_are_held_in_a_set_that_was_calibrated_on_dark_ones():
    (keras := import_keras()).utils.set_random_seed(0)
    layers = [keras.layers.Rescaling(1 / 255, -0.02), keras.layers.Conv2D(4, 3)]
    keras.Sequential([keras.Input((16, 16, 3)), *layers]).save("model.keras")
    Path("dark").mkdir()
    for seed in range(70):
        picture(seed).point(lambda value: value // 20).save(f"dark/{seed}.png")
    options = {"name": "a", "encoder": "model.keras", "precision": "int8"}
    latentry.encode("dark", **options)
    for seed in range(100, 110):
        put(f"dark/{seed}.png", seed)
    with pytest.raises(latentry.LatentryError, match=r"(?s)held.*int8"):
        latentry.encode("dark", **options)


def test_embed_works_on_a_store_that_it_cannot_write(paths):
    expected = stored(encode(vit_folder(), precision="int8"), paths)[0]
    shutil.rmtree(".latentry/scans")
    Path(".latentry").chmod(0o555)
    script = "import latentry; print(latentry.load('a').embed('photos/0.png')[0].tolist())"
    np.testing.assert_allclose(json.loads(unprivileged("-c", script).out), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": pooled, "size": 16, "precision": "int8"}, "no py encoder.*Remove precision"),
        ({"encoder": pooled, "size": 16, "runtime": "openvino"}, "Remove runtime"),
        ({"precision": "int8", "runtime": "native"}, "only on OpenVINO"),
        ({"precision": "mixed_float16", "runtime": "openvino"}, "not mixed_float16"),
        ({"precision": "int8", "buckets": 64}, "Remove buckets"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    vit_folder()
    with pytest.raises(latentry.SpecError, match=message):
        encode(**options)


INTERRUPTED = """
import signal
from latentry.encoders.openvino import ir
from latentry.support.imports import import_openvino
model = import_openvino().convert_model("model.onnx", input=[(1, 3, 16, 16)])
model.set_rt_info('["y"]', "outputs")
first, second = ir.compile_ir(model), ir.compile_ir(model)
del first, second
signal.signal(signal.SIGINT, lambda *_: print("handled"))
signal.raise_signal(signal.SIGINT)
"""


def test_a_signal_does_not_crash_the_program_after_two_models_are_freed():
    onnx_model("model.onnx")
    assert python("-c", INTERRUPTED).out == "handled\n"
