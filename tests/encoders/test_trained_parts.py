"""Adapters, projections and poolers are applied, and no trained tensor is dropped."""

import json
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import latentry
from latentry import SpecError
from latentry.encoders.huggingface import library
from models import LAYERS, VIT, photos, stored

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("paths")]

TOWER = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2}
OPEN_CLIP = {
    "embed_dim": 8,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 16, "head_width": 8, "patch_size": 8},
    "text_cfg": {"context_length": 8, "width": 8, "heads": 2, "layers": 1},
}


def encode(encoder="model", name="a", **options):
    return latentry.encode("photos", name=name, encoder=encoder, **options)


def assert_stores(paths, expected, *arguments, **options):
    np.testing.assert_allclose(
        stored(latents := encode(*arguments, **options), paths), expected, atol=1e-4
    )
    return latents


def adapted(model, folder, kind="LoraConfig", base="model", **options):
    import peft

    tuned = peft.get_peft_model(model, getattr(peft, kind)(**options))
    for weight in filter(lambda weight: weight.requires_grad, tuned.parameters()):
        weight.normal_(0, 0.5)
    tuned.peft_config["default"].base_model_name_or_path = base
    tuned.save_pretrained(folder, save_embedding_layers=False)
    return tuned.eval().get_base_model()


def edit_weights(path, change):
    safetensors.numpy.save_file(change(safetensors.numpy.load_file(path)), path, {"format": "pt"})


def save_timm(name, **arguments):
    import timm

    data = {"input_size": (3, 32, 32), "crop_pct": 1.0, "mean": [0.5] * 3, "std": [0.5] * 3}
    model = timm.create_model(name, pretrained_cfg_overlay=data, **TOWER, **arguments).eval()
    timm.models._hub.save_for_hf(model, "model", model_args=TOWER, safe_serialization=True)
    return model


@pytest.mark.parametrize(
    ("folder", "kind", "options"),
    [
        ("model", "LoraConfig", {"target_modules": ["q_proj", "v_proj"]}),
        ("tuned", "LoraConfig", {"target_modules": "vit.*v_proj", "use_dora": True}),
        ("tuned", "IA3Config", {"target_modules": ["v_proj"], "feedforward_modules": []}),
    ],
)
def test_an_adapter_of_a_classifier_beside_its_base_or_alone(save, paths, x, folder, kind, options):
    model = save("ViTForImageClassification")
    plain = assert_stores(paths, model.vit(x).last_hidden_state[:, 0])
    model.classifier = type(model.classifier)(16, 5)
    tuned = adapted(model, folder, kind, modules_to_save=["classifier", "vit.layernorm"], **options)
    latents = assert_stores(paths, tuned.vit(x).last_hidden_state[:, 0], folder)
    assert (latents.version, plain.version) == ("2.0.0", "1.0.0")

    config = json.loads((file := Path(folder, "adapter_config.json")).read_text())
    file.write_text(json.dumps(config | {"peft_version": "9", "a_new_key": None}))
    assert encode(folder).version == "2.0.0"
    edit_weights(f"{folder}/adapter_model.safetensors", lambda old: {n: old[n] * 2 for n in old})
    assert encode(folder).version == "3.0.0"


@pytest.mark.parametrize("class_name", ["CLIPForImageClassification", "CLIPVisionModel"])
def test_an_adapter_of_clip_gives_the_vector_that_it_tuned(
    save, transformers, paths, x, class_name
):
    save("CLIPModel", vision_config=VIT, text_config=LAYERS | {"vocab_size": 4})
    model = getattr(transformers, class_name).from_pretrained("model")
    tuned = adapted(model, "tuned", target_modules=["v_proj"])
    if class_name == "CLIPVisionModel":
        assert_stores(paths, tuned(x).pooler_output, "tuned")
    else:
        assert_stores(paths, tuned.vision_model(x).last_hidden_state[:, 1:].mean(1), "tuned")


def test_an_adapter_is_not_added_to_weights_that_hold_it(save, paths, x):
    model = save("ViTModel")
    shutil.copytree("model", "both")
    tuned = adapted(model, "both", target_modules=["v_proj"])
    assert_stores(paths, tuned(x).last_hidden_state[:, 0], "both")
    edit_weights("both/model.safetensors", lambda old: {n: old[n] + ("value" in n) for n in old})
    with pytest.raises(SpecError, match="merged"):
        encode("both")


def test_an_adapter_with_the_names_of_transformers_4(save, paths, x):
    tuned = adapted(save("ViTModel"), "tuned", target_modules=["v_proj"])
    old = "encoder.layer.0.attention.attention.value"
    rename = lambda name: name.replace("layers.0.attention.v_proj", old)  # noqa: E731
    edit_weights("tuned/adapter_model.safetensors", lambda w: {rename(n): w[n] for n in w})
    (file := Path("tuned/adapter_config.json")).write_text(
        file.read_text().replace("v_proj", "value")
    )
    assert_stores(paths, tuned(x).last_hidden_state[:, 0], "tuned")


def test_an_adapter_of_a_timm_model(paths, x):
    tuned = adapted(save_timm("vit_tiny_patch16_224"), "tuned", target_modules=["qkv"])
    assert_stores(paths, tuned.forward_head(tuned.forward_features(x), pre_logits=True), "tuned")


def test_an_adapter_that_cannot_be_applied_whole_is_refused(save):
    adapted(save("ViTModel"), "tuned", target_modules=["v_proj"])
    extra = {"base_model.model.projection.weight": np.ones((2, 2), "f4")}
    edit_weights("tuned/adapter_model.safetensors", lambda old: old | extra)
    with pytest.raises(SpecError, match=r"no place for: projection\.weight"):
        encode("tuned")
    config = json.loads((file := Path("tuned/adapter_config.json")).read_text())
    file.write_text(json.dumps(config | {"megatron_config": {"a": 1}, "megatron_core": "this"}))
    with pytest.raises(SpecError, match="megatron_config"):
        encode("tuned")
    shutil.rmtree("model")
    with pytest.raises(SpecError, match="base_model_name_or_path"):
        encode("tuned")


@pytest.mark.parametrize("class_name", ["ViTModel", "DeiTModel"])  # on Keras, and on PyTorch
def test_tensors_that_no_class_loads_are_refused(save, class_name):
    save(class_name)
    ones, file = np.ones((2, 2), "f4"), "model/model.safetensors"
    edit_weights(file, lambda old: old | {"projection.weight": ones})
    with pytest.raises(SpecError, match=r"dropped: projection\.weight"):
        encode()
    encode(layer=1)
    edit_weights(file, lambda old: old | {"embeddings.prompts": ones})
    with pytest.raises(SpecError, match=r"dropped: embeddings\.prompts"):
        encode(layer=1)


def test_data2vec_keeps_its_pooler(save, paths, x):
    model = save("Data2VecVisionForImageClassification")
    assert_stores(paths, model.data2vec_vision(x).pooler_output)


def test_a_model_in_a_subfolder(save, paths, x):
    model = save("CLIPVisionModelWithProjection", "model/0_CLIPModel")
    with pytest.raises(SpecError, match="0_CLIPModel"):
        encode("hf:./model")
    Path("model/modules.json").write_text(json.dumps([{"path": "0_CLIPModel"}]))
    assert_stores(paths, model(x).image_embeds)
    Path("model/modules.json").write_text(
        json.dumps([{"path": "0_CLIPModel"}, {"path": "1_Dense"}])
    )
    with pytest.raises(SpecError, match="Dense"):
        encode()


def test_timms_clip_tower_gets_a_major_release_and_the_old_one_still_embeds(paths, x, monkeypatch):
    model = save_timm("vit_base_patch16_clip_224.laion2b")
    before = model.forward_head(model.forward_features(x), pre_logits=True)
    with monkeypatch.context() as patch:  # as an earlier Latentry stored it
        patch.setattr(library, "is_clip_tower", lambda _: False)
        patch.setattr("latentry.encoders.backends.HuggingFaceBackend.revision", 2)
        old = assert_stores(paths, before)
    assert assert_stores(paths, model(x)).version == "2.0.0"
    np.testing.assert_allclose(old.embed(paths), before, atol=1e-4)

    model = save_timm("vit_base_patch16_clip_224.laion2b", num_classes=3)  # fine-tuned
    assert_stores(paths, model.forward_head(model.forward_features(x), pre_logits=True))


@pytest.mark.each_kind
@pytest.mark.parametrize(
    "resize_mode", ["shortest", pytest.param("squash", marks=pytest.mark.weekly)]
)
def test_open_clip_with_its_text_tower(torch, resize_mode, caplog):
    import open_clip
    from safetensors.torch import save_file

    Path("model").mkdir()
    config = {"model_cfg": OPEN_CLIP, "preprocess_cfg": {"resize_mode": resize_mode}}
    Path("model/open_clip_config.json").write_text(json.dumps(config))
    save_file(open_clip.CLIP(**OPEN_CLIP).state_dict(), "model/open_clip_model.safetensors")
    model, _, transform = open_clip.create_model_and_transforms("local-dir:model")
    paths, texts = photos(), ["A red door", "dog " * 9]
    x = torch.stack([transform(Image.open(path)) for path in paths])
    latents = encode()
    np.testing.assert_allclose(stored(latents, paths), model.eval().encode_image(x), atol=0.02)
    tokens = open_clip.get_tokenizer("local-dir:model")(texts)
    np.testing.assert_allclose(latents.embed(text=texts), model.encode_text(tokens), atol=1e-5)
    assert "Cut 1 text" in caplog.text
    inner = model.visual.forward_intermediates(x, indices=[0])["image_intermediates"][0]
    found = stored(encode(name="b", layer=0, output="mean"), paths)
    np.testing.assert_allclose(found, inner.mean((2, 3)), atol=0.02)


def test_a_query_is_lower_cased_if_the_model_was_trained_so(save, transformers):
    text = LAYERS | {"vocab_size": 58, "bos_token_id": 2, "eos_token_id": 1}
    model = save("SiglipModel", vision_config=VIT, text_config=text)
    words = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *string.ascii_letters]
    options = {"do_lower_case": True, "padding_side": "right", "model_input_names": ["input_ids"]}
    tokenizer = transformers.GemmaTokenizer({w: n for n, w in enumerate(words)}, [], **options)
    tokenizer.save_pretrained("model")
    tokens = tokenizer(["a red door"], padding="max_length", max_length=64, return_tensors="pt")
    expected = model.get_text_features(**tokens).pooler_output
    np.testing.assert_allclose(encode().embed(text="A Red Door"), expected, atol=1e-5)


@pytest.mark.slow
def test_siglip_2_finds_the_same_photos_in_any_case(real_data):
    options = {"encoder": "hf:google/siglip2-base-patch16-224", "limit": 300}
    latents = latentry.encode(real_data / "imagenette", name="a", **options)
    for query, folder in {"A Photo Of A Church": "n03028079", "A PARACHUTE": "n03888257"}.items():
        hits, lower = ([hit.id for hit in latents.search(text=x)] for x in (query, query.lower()))
        assert hits == lower
        assert all(folder in id_ for id_ in hits), hits


@pytest.mark.slow
@pytest.mark.parametrize("repo", ["timm/ViT-B-16-SigLIP", "timm/vit_base_patch32_clip_224.openai"])
def test_published_open_clip_models(torch, repo):
    import open_clip
    from huggingface_hub import hf_hub_download

    model, _, transform = open_clip.create_model_and_transforms(f"hf-hub:{repo}")
    paths, texts = photos(sizes=[(300, 240), (224, 224)]), ["A Red Door!"]
    expected = model.eval().encode_image(torch.stack([transform(Image.open(p)) for p in paths]))
    latents = encode(f"hf:{repo}")
    np.testing.assert_allclose(stored(latents, paths), expected, atol=1e-3)
    snapshot = Path(hf_hub_download(repo, "open_clip_config.json")).parent
    tokens = open_clip.get_tokenizer(f"local-dir:{snapshot}")(texts)
    np.testing.assert_allclose(latents.embed(text=texts), model.encode_text(tokens), atol=1e-4)
