"""`hf` encoders give what transformers and timm give. The tests make their own images."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import latentry
from latentry import LatentryError, SpecError
from latentry.encoders import model_cache
from models import across_then_down, lowest_cosine, photos, stored, vit_folder
from support import python

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("transformers")]

TOWER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
TOWER |= {"num_attention_heads": 2}
VIT = {**TOWER, "image_size": 32, "patch_size": 8}
TEXT = {**TOWER, "vocab_size": 6, "max_position_embeddings": 8}
DUAL = {"vision_config": VIT, "text_config": {**TEXT, "bos_token_id": 0, "eos_token_id": 5}}
SQUARE = {"size": {"height": 32, "width": 32}}
CROP = {"size": {"shortest_edge": 37}, "crop_size": 32}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}
STAGES = {"hidden_sizes": [4, 8, 8, 16], "depths": [1] * 4}
IN_A_TRAINING_LOOP = """
import latentry, torch
with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
    latentry.encode("photos", name="b", encoder="vit", output="tokens")
    latentry.encode("photos", name="c", encoder="mae", size=8, patch=4, width=8, depth=1, steps=2)
"""


@pytest.fixture(autouse=True)
def paths():
    return photos()


@pytest.fixture
def save(torch, transformers):
    def save(class_name, config, processor_name, processor, folder="model"):
        """Save a random model and its processor, and return the model."""
        torch.manual_seed(0)
        class_ = getattr(transformers, class_name)
        model = class_(class_.config_class(**config)).eval()
        with torch.no_grad():  # freshly initialised, some models barely react to their input
            for weight in model.parameters():
                weight += torch.randn_like(weight) * 0.2
        model.save_pretrained(folder)
        settings = {"image_processor_type": f"{processor_name}ImageProcessor", **processor}
        Path(folder, "preprocessor_config.json").write_text(json.dumps(settings))
        return model.requires_grad_(False)

    return save


def pixel_values(model, paths, **options):
    processor = sys.modules["transformers"].AutoImageProcessor.from_pretrained(model, backend="pil")
    images = [Image.open(path).convert("RGB") for path in paths]
    with mock.patch.object(Image.Image, "resize", across_then_down):
        return processor(images, return_tensors="pt", **options)["pixel_values"]


def encode(encoder="model", name="a", **options):
    return latentry.encode("photos", name=name, encoder=encoder, **options)


def assert_equal_vectors(found, expected):
    assert found.shape == tuple(expected.shape)
    assert lowest_cosine(found, expected) >= 0.9999
    # Random models map all images to similar vectors, so compare how those differ, too.
    assert lowest_cosine(found - found.mean(0), expected - expected.mean(0)) >= 0.999


def without_head(model):
    return model.base_model if hasattr(model, "classifier") else model


def pooled(model, x):
    return without_head(model)(x).pooler_output.flatten(1)


def class_token(model, x):
    return without_head(model)(x).last_hidden_state[:, 0]


def classifier_input(model, x):
    seen = []
    model.classifier.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    model(x)
    return seen[0]


def image_features(model, x):
    return model.get_image_features(x).pooler_output


FAMILIES = {
    "CLIPModel": (DUAL, "CLIP", CROP, image_features, (16, 16)),
    "CLIPVisionModelWithProjection": (VIT, "CLIP", CROP, lambda m, x: m(x).image_embeds, (16, 16)),
    "CLIPForImageClassification": (DUAL, "CLIP", CROP, classifier_input, (16, 16)),
    "SiglipForImageClassification": (DUAL, "Siglip", SQUARE, classifier_input, (16, 16)),
    "SiglipModel": (DUAL, "Siglip", SQUARE, image_features, (16, 16)),
    "DINOv3ViTModel": ({**VIT, "num_register_tokens": 4}, "DINOv3ViT", SQUARE, pooled, (16, 16)),
    "DINOv3ConvNextModel": (STAGES, "DINOv3ViT", {"size": 64}, pooled, (4, 16)),
    "Dinov2WithRegistersModel": (VIT, "Bit", CROP, pooled, (16, 16)),
    "ConvNextForImageClassification": (STAGES, "ConvNext", {"size": 64}, pooled, (16, 2, 2)),
    "SwinForImageClassification": (SWIN, "ViT", SQUARE, pooled, (16, 16)),
    "DeiTModel": (VIT, "DeiT", {"size": 37, "crop_size": 32}, class_token, (16, 16)),
}


@pytest.mark.parametrize("class_name", FAMILIES)
@pytest.mark.parametrize(
    "runtime", ["native", pytest.param("openvino", marks=pytest.mark.weekly)], indirect=True
)
def test_the_default_is_the_authors_vector_and_the_rest_is_on_request(
    save, paths, class_name, runtime
):
    *definition, vector, shape = FAMILIES[class_name]
    model, x = save(class_name, *definition), pixel_values("model", paths)
    latents = encode()
    assert_equal_vectors(stored(latents, paths), vector(model, x).numpy())
    np.testing.assert_allclose(latents.embed(paths), stored(latents, paths), atol=1e-4)
    assert latents.lineage.runtimes == ("PyTorch" if runtime == "native" else "OpenVINO",)
    assert {"torch", "transformers"} <= latents.lineage.libraries.keys()
    assert "tensorflow" not in latents.lineage.libraries

    hidden = getattr(model, "vision_model", without_head(model))(x).last_hidden_state.numpy()
    dense = encode(name="b", output="tokens" if len(shape) == 2 else "feature_map")
    assert_equal_vectors(stored(dense, paths), hidden[:, -shape[0] :])
    assert stored(dense, paths).shape[1:] == shape
    assert dense.stats["latent"].axis == (-1 if len(shape) == 2 else -3)


@pytest.mark.each_kind
@pytest.mark.parametrize(
    ("architecture", "arguments", "crop_mode", "dense", "shape"),
    [
        ("resnet10t", {}, "center", "feature_map", (512, 2, 2)),
        ("test_vit", {"img_size": 64, "reg_tokens": 2}, "squash", "tokens", (16, 64)),
        ("test_mambaout", {}, "center", "feature_map", (64, 2, 2)),  # channels last
    ],
)
def test_timm(torch, paths, architecture, arguments, crop_mode, dense, shape, runtime):
    import timm

    data = {"input_size": (3, 64, 64), "crop_pct": 0.9, "crop_mode": crop_mode}
    model = timm.create_model(architecture, pretrained_cfg_overlay=data, **arguments).eval()
    timm.models._hub.save_for_hf(model, "model", model_args=arguments, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = torch.stack([transform(Image.open(path)) for path in paths])
    model.reset_classifier(0)
    found = stored(encode(output=["pooled", dense]), paths)
    assert_equal_vectors(found["pooled"], model(x).detach().numpy())
    assert found[dense].shape[1:] == shape
    assert encode(size=96, name="larger").lineage.checkpoint.outputs[dense].shape != shape


@pytest.mark.each_kind
def test_a_vit_on_tensorflow_with_a_text_encoder_on_pytorch(paths):
    """In a process of its own, because an older TensorFlow ends it when triton is imported."""
    for path in paths:
        path.with_suffix(".txt").write_text("a photo")
    encoders = "--encoder", vit_folder(), "--text-encoder", "hf:google-t5/t5-small"
    python("-m", "latentry", "encode", "photos", "--name", "a", *encoders, "--runtime", "native")
    assert latentry.load("a")["train"][0]["text_embedding"].shape == (4, 512)


@pytest.mark.each_kind
@pytest.mark.weekly
def test_a_vit_with_keras_on_pytorch(paths):
    vit_folder()
    python("-c", IN_A_TRAINING_LOOP, env=os.environ | {"KERAS_BACKEND": "torch"})
    on_pytorch, usual = latentry.load("b"), encode("vit", output="tokens")
    np.testing.assert_allclose(stored(on_pytorch, paths), stored(usual, paths), atol=1e-5)


@pytest.mark.parametrize(
    "repo",
    [
        "timm/resnet18.a1_in1k",
        "microsoft/resnet-50",
        "facebook/dinov2-with-registers-small",
        "google/siglip-base-patch16-224",
    ],
)
@pytest.mark.parametrize("source", ["made here", pytest.param("photos", marks=pytest.mark.weekly)])
def test_pretrained_models(request, torch, transformers, paths, repo, source):
    if source == "photos":
        paths = sorted((request.getfixturevalue("real_data") / "encoders/images").iterdir())
    latents = latentry.encode(paths[0].parent, name="a", encoder=f"hf:{repo}")
    if "timm" in repo:
        import timm

        model = timm.create_model(f"hf-hub:{repo}", pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        expected = model(torch.stack([transform(Image.open(path)) for path in paths])).detach()
    else:
        model = transformers.AutoModel.from_pretrained(repo).requires_grad_(False)
        vector = image_features if "siglip" in repo else pooled
        expected = vector(model, pixel_values(repo, paths))
    print(repo, source, lowest_cosine(stored(latents, paths), expected))
    assert_equal_vectors(stored(latents, paths), expected.numpy())
    if "siglip" in repo:
        texts = ["a sunflower", "A close-up of a red rose."]
        processor = transformers.AutoProcessor.from_pretrained(repo)
        ids = processor(text=texts, padding="max_length", return_tensors="pt")
        expected = model.get_text_features(**ids).pooler_output
        assert lowest_cosine(latents.embed(text=texts), expected) >= 0.9999


@pytest.mark.parametrize(
    ("class_name", "config", "processor_name", "processor"),
    [
        ("ViTModel", {"image_size": [64, 16], "patch_size": 4}, "ViT", {"size": [64, 16]}),
        ("ViTModel", {"image_size": [48, 16]}, "ViT", {"size": {"height": 48, "width": 16}}),
        ("ViTModel", {}, "Bit", {"do_resize": False, "crop_size": 32}),
        ("ViTModel", {}, "ConvNext", {"size": 32, "crop_pct": 0.8}),
        ("ViTModel", {}, "DeiT", {"size": 40, "crop_size": 32}),
        ("ViTModel", {}, "Levit", {"size": 32, "crop_size": 32}),
        ("Dinov2Model", {"use_swiglu_ffn": True}, "Bit", {}),
        ("Dinov2Model", {"image_size": [64, 16]}, "ViT", {"size": [64, 16]}),
    ],
)
def test_latentrys_own_vit(save, paths, class_name, config, processor_name, processor):
    model = save(class_name, VIT | config, processor_name, processor)
    latents = encode()
    expected = class_token(model, pixel_values("model", paths)).numpy()
    assert_equal_vectors(stored(latents, paths), expected)
    assert "tensorflow" in latents.lineage.libraries

    model.save_pretrained("model", save_original_format=False)  # with transformers 5's names
    assert encode().version == "1.0.0"


@pytest.mark.parametrize("class_name", ["ViTForImageClassification", "Dinov2Model"])
def test_pytorch_stands_in_where_only_it_has_a_gpu(save, paths, monkeypatch, class_name):
    save(class_name, VIT, "ViT", SQUARE)
    options = {"size": 48, "output": ["cls", "mean", "tokens"]}
    on_keras = encode(store="keras", **options)
    with monkeypatch.context() as patch:
        patch.setattr("latentry.encoders.backends.huggingface.needs_pytorch", lambda: True)
        on_pytorch = encode(**options)
    assert "through PyTorch" in on_pytorch.lineage.devices[0]
    assert on_pytorch.lineage.key.digest == on_keras.lineage.key.digest
    model_cache._cache.clear()
    for found in (stored(on_pytorch, paths), on_pytorch.embed(paths)):
        for name, expected in stored(on_keras, paths).items():
            np.testing.assert_allclose(found[name], expected, atol=1e-4)


def test_the_table_of_processor_defaults_is_that_of_transformers(transformers, paths):
    from latentry.encoders.huggingface import processor
    from latentry.schemas.recipe import Preprocess

    for name, defaults in processor.CLASS_DEFAULTS.items():
        for given in ({}, {"size": 240}, {"size": 250, "do_center_crop": True, "crop_size": 230}):
            if (name, given) == ("Siglip", {"size": 240}):
                continue  # to that class it is the shorter side, so it has no one output size
            loaded = getattr(transformers, f"{name}ImageProcessorPil")(**given)
            recipe = processor.transformers_recipe(name, defaults | given, 224, Preprocess())
            processor.check_recipe(
                recipe, lambda x, f=loaded: f(x, return_tensors="pt"), Preprocess()
            )
            assert recipe.size == tuple(loaded(Image.open(paths[0]))["pixel_values"][0].shape[1:])


def test_another_size_interpolates_the_positions(save, paths):
    model = save("CLIPModel", DUAL, "CLIP", {"size": 32, "crop_size": 32})
    x = pixel_values("model", paths, size={"shortest_edge": 48}, crop_size=48)
    expected = model.get_image_features(x, interpolate_pos_encoding=True).pooler_output
    assert_equal_vectors(stored(encode(size=48), paths), expected.numpy())


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision(save, paths, precision):
    save("SiglipModel", DUAL, "Siglip", SQUARE)
    exact, mixed = stored(encode(), paths), encode(precision=precision)
    assert 1e-5 < np.abs(stored(mixed, paths) - exact).max() < 0.05 * np.abs(exact).max()
    assert (mixed.version, mixed.embed(paths).dtype) == ("2.0.0", "float32")


@pytest.mark.each_kind
def test_text(save, transformers, tokenizers, paths, caplog):
    model = save("CLIPModel", DUAL, "CLIP", CROP)
    with pytest.raises(LatentryError, match=r"has no tokenizer.*new encoder version"):
        encode().embed(text="red")

    words = {word: n for n, word in enumerate(["<s>", "<pad>", "<unk>", "red", "dog", "</s>"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    ends = [("<s>", 0), ("</s>", 5)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A </s>", None, ends)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>")
    tokenizer.save_pretrained("model")
    latents, texts = encode(encoder_version="1.1.0"), ["red", "red dog dog"]
    assert latents.report.counts.encoded == 0
    ids = tokenizer(texts, padding=True, return_tensors="pt")
    expected = model.get_text_features(**ids).pooler_output
    np.testing.assert_allclose(latents.embed(text=texts), expected, atol=1e-5)
    vectors = stored(latents, paths)
    cosines = vectors @ expected[0].numpy() / np.linalg.norm(vectors, axis=1)
    assert latents.search(text="red")[0].score == pytest.approx(
        cosines.max() / expected[0].norm().item(), abs=1e-5
    )
    assert latents.embed(text="dog " * 20).shape == (1, 512)
    assert "Cut 1 text to the model's limit of 8 tokens" in caplog.text
    with pytest.raises(SpecError, match="only the output pooled can be compared with text"):
        encode(name="b", output="mean").embed(text="red")


@pytest.fixture
def tokenizers():
    return pytest.importorskip("tokenizers")


def edit_json(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def test_a_repositorys_code_never_runs(save, capfd):
    save("SwinModel", SWIN, "ViT", SQUARE)
    Path("model/own.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    classes = ("AutoConfig", "AutoModel", "AutoImageProcessor")
    auto_map = dict.fromkeys(classes, "own.Class")
    edit_json("model/config.json", auto_map=auto_map, _attn_implementation_internal="a/kernel")
    checkpoint = encode().lineage.checkpoint
    assert "code of its own, which is never run" in capfd.readouterr().err
    assert "own.py" not in checkpoint.files
    own = {"auto_map": auto_map, "image_processor_type": "OwnImageProcessor"}
    edit_json("model/preprocessor_config.json", **own)
    with pytest.raises(SpecError, match="cannot reproduce the model's image processor"):
        encode()
    edit_json("model/config.json", model_type="own")
    with pytest.raises(SpecError, match="own needs its repository's code, which is never run"):
        encode()
    assert not Path("ran").exists()


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


@pytest.mark.parametrize(("class_name", "config"), [("SwinModel", SWIN), ("ViTModel", VIT)])
def test_pickled_weights_need_the_option_and_are_not_stored(save, torch, cli, class_name, config):
    from safetensors.torch import load_file

    save(class_name, config, "ViT", SQUARE)
    expected = encode(name="safe").lineage.checkpoint.digest
    torch.save(weights := load_file("model/model.safetensors"), "model/pytorch_model.bin")
    Path("model/model.safetensors").unlink()
    command = ("encode", "photos", "--name", "a", "--encoder", "model")
    assert "--allow-pickle" in cli(*command, code=2).err
    cli(*command, "--allow-pickle")
    checkpoint = latentry.load("a").lineage.checkpoint
    assert checkpoint.digest == expected
    assert not [name for name in checkpoint.files if name.endswith(".bin")]

    torch.save({**weights, "extra": Touch()}, "model/pytorch_model.bin")
    assert "holds more than tensors" in cli(*command, "--allow-pickle", code=2).err
    assert not Path("ran").exists()


def test_the_digest_follows_the_weights_and_the_config(save):
    model = save("SwinModel", SWIN, "ViT", SQUARE)
    encode()
    Path("model/model.safetensors").unlink()
    model.save_pretrained("model", max_shard_size="8KB")
    edit_json("model/config.json", transformers_version="4.0.0", id2label={"0": "a", "1": "b"})
    assert encode().version == "1.0.0"
    edit_json("model/config.json", layer_norm_eps=1e-4)
    assert encode().version == "2.0.0"
    model.layernorm.bias += 1e-6
    model.save_pretrained("model", max_shard_size="8KB")
    assert encode().version == "3.0.0"


def test_missing_weights_are_never_left_random(save):
    save("CLIPModel", DUAL, "CLIP", CROP)
    weights = safetensors.numpy.load_file("model/model.safetensors")
    del weights["visual_projection.weight"]
    safetensors.numpy.save_file(weights, "model/model.safetensors", {"format": "pt"})
    with pytest.raises(SpecError, match=r"would be random: visual_projection\.weight"):
        encode()


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("Siglip2", {}, "proportions"),
        ("Owlv2", {"size": 32}, "levels in 255 away"),  # it pads to a square with grey
        ("VideoMAE", CROP, "not one RGB image"),
    ],
)
def test_a_processor_that_cannot_be_reproduced_is_refused(save, name, settings, reason):
    save("SwinModel", SWIN, name, settings)
    with pytest.raises(SpecError, match=f"cannot reproduce.*{reason}"):
        encode()
