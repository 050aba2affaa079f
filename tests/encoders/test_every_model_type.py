"""Every image model type that transformers maps gives its library's vector, or is refused.

Each is built with random weights from its default config, made small. To count the outcomes:
pytest -m slow -rsP tests/encoders/test_every_model_type.py | grep -E '^(equal|refused|SKIPPED)'
"""

import contextlib
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import latentry
from models import across_then_down, photos, stored

pytestmark = pytest.mark.slow

SHALLOW = dict.fromkeys(["num_hidden_layers", "encoder_layers", "decoder_layers", "num_layers"], 2)
SHALLOW |= {"depth": 2, "vocab_size": 64}
NARROW = dict.fromkeys(["hidden_size", "d_model", "embed_dim", "intermediate_size", "ffn_dim"], 96)
NARROW |= dict.fromkeys(["num_attention_heads", "num_key_value_heads", "num_heads"], 2)
NARROW |= dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 2)
NARROW |= {"head_dim": 48, "moe_intermediate_size": 16, "vocab_size_per_layer_input": 64}
MAX_WEIGHTS = 250e6
PROCESSORS = {  # for the types that have no entry of their own
    "siglip_vision_model": "siglip",
    "mlcd_vision_model": "clip",
    "dinov2_with_registers": "dinov2",
    "dinov3_convnext": "dinov3_vit",
    "tipsv2_vision_model": "tipsv2",
    "dab-detr": "detr",
}


def pytest_generate_tests(metafunc):
    cases = []
    with contextlib.suppress(ImportError):
        if (
            "slow" in metafunc.config.option.markexpr.partition("not")[0]
            or not metafunc.config.option.markexpr
        ):
            from transformers.models.auto import image_processing_auto
            from transformers.models.auto import modeling_auto as auto

            with_images = {
                *auto.MODEL_FOR_IMAGE_MAPPING_NAMES,
                *image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES,
            }
            cases += [
                (name, "AutoModel") for name in sorted(with_images & {*auto.MODEL_MAPPING_NAMES})
            ]
            classifiers = sorted(auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES)
            cases += [(name, "AutoModelForImageClassification") for name in classifiers]
    metafunc.parametrize(("model_type", "auto_class"), cases)


@pytest.fixture(autouse=True)
def _offline_and_tidy(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # some name a backbone
    yield
    shutil.rmtree(tmp_path)


def shrink(config, sizes):
    for key, value in list(vars(config).items()):
        if hasattr(value, "model_type"):
            shrink(value, sizes)
        elif key in sizes and type(value) is int:
            setattr(config, key, min(value, sizes[key]))
        elif key.endswith("_token_id") and type(value) is int and "vocab_size" in sizes:
            setattr(config, key, min(value, 63))
    if isinstance(
        types := getattr(config, "layer_types", None), list
    ) and "num_hidden_layers" in vars(config):
        config.layer_types = types[: config.num_hidden_layers]
    if getattr(config, "stage_names", None) and "num_hidden_layers" in vars(config):
        config.stage_names = config.stage_names[: config.num_hidden_layers + 1]
        config.set_output_features_output_indices(None, None)
    return config


def candidates(torch, transformers, model_type, auto_class):
    """Yield models, from the smallest, since a config's sizes may depend on one another."""
    auto = getattr(transformers, auto_class)
    for sizes in (SHALLOW | NARROW, SHALLOW, {}):
        with contextlib.suppress(Exception):
            options = {"architecture": "test_vit"} if model_type == "timm_wrapper" else {}
            config = shrink(transformers.AutoConfig.for_model(model_type, **options), sizes)
            if isinstance(classes := auto._model_mapping[type(config)], tuple):
                config.architectures = [classes[0].__name__]
            with torch.device("meta"):
                weights = auto.from_config(config).num_parameters()
            if weights < MAX_WEIGHTS:
                torch.manual_seed(0)
                yield auto.from_config(config).eval()


def processor_of(transformers, model_type, config):
    names = transformers.models.auto.image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES
    classes = names.get(model_type) or names[PROCESSORS.get(model_type, "vit")]
    class_ = getattr(transformers, classes.get("pil") or classes["torchvision"])
    if model_type == "timm_wrapper":
        config.pretrained_cfg = {
            "input_size": [3, 160, 160],
            "crop_pct": 0.9,
            "crop_mode": "center",
        }
        return class_(config.pretrained_cfg, "test_vit")
    if model_type.startswith("mobilevit"):  # as published. By default it crops beyond the image
        return class_(size={"shortest_edge": 288})
    processor, side = (
        class_(),
        getattr(getattr(config, "vision_config", config), "image_size", None),
    )
    sizes = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    if type(side) is int and sizes and sizes.get("height") not in (None, side):
        square = {"height": side, "width": side}
        return class_(size=square, crop_size=square)
    return processor


def library_vector(model, images):
    """What the library offers as an image's vector, or else its class token or its mean."""
    if hasattr(model, "get_image_features") and hasattr(model, "get_text_features"):
        vectors = model.get_image_features(images).pooler_output
        return vectors[:, 0] if model.config.model_type == "flava" else vectors  # as its loss does
    if hasattr(model, "classifier") and hasattr(model, "vision_model"):
        seen = []
        model.classifier.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
        model(images)
        return seen[0]
    base = model.base_model if "ForImage" in type(model).__name__ else model
    if model.config.model_type == "vit_mae":
        base.config.mask_ratio = 0.0
    if model.config.model_type == "timm_wrapper":
        return model.timm_model.forward_head(
            model.timm_model.forward_features(images), pre_logits=True
        )
    result = base(images)
    is_extra = hasattr(getattr(base, "pooler", None), "dense")  # it is not part of such a model
    if result.get("pooler_output") is not None and not is_extra:
        return result.pooler_output.flatten(1)
    if result.get("cls_token_value") is not None:
        return result.cls_token_value.flatten(1)
    if (hidden := result.last_hidden_state).ndim == 4:
        return hidden.mean((2, 3))
    has_class_token = any(
        "cls_token" in name or "class_emb" in name for name, _ in base.named_parameters()
    )
    return hidden[:, 0] if has_class_token else hidden.mean(1)


def test_a_model_type(torch, transformers, model_type, auto_class):
    if model_type == "depth_pro":
        pytest.skip("a small depth_pro still takes 35 crops of each image, and over 10 GB")
    paths, refusal = photos(sizes=[(97, 64), (70, 131)]), None
    for number, model in enumerate(candidates(torch, transformers, model_type, auto_class)):
        with torch.no_grad():
            for weight in model.parameters():
                weight += torch.randn_like(weight) * 0.02
            for part in model.modules():
                if isinstance(part, torch.nn.Conv2d | torch.nn.BatchNorm2d):
                    part.reset_parameters()
                    part.momentum = 1  # see below
        try:
            processor = processor_of(transformers, model_type, model.config)
            with contextlib.suppress(Exception), torch.no_grad():  # or deep networks give zeros
                images = processor([Image.open(path) for path in paths], return_tensors="pt")
                if any(isinstance(part, torch.nn.BatchNorm2d) for part in model.modules()):
                    getattr(model, "vision_model", model).train()(images["pixel_values"])
            for part in (model.eval(), processor):
                part.save_pretrained(folder := f"model_{number}")
        except Exception:
            continue
        try:
            latents = latentry.encode("photos", name=folder, encoder=folder)
        except latentry.LatentryError as error:
            refusal = str(error).replace(str(Path.cwd()), "").splitlines()[0]
            assert "failed its validation" not in refusal
            if "failed on" in refusal or "cannot load" in refusal:  # the sizes may be at fault
                continue
            break
        with torch.no_grad(), mock.patch.object(Image.Image, "resize", across_then_down):
            images = processor([Image.open(path) for path in paths], return_tensors="pt")
            expected = library_vector(model, images["pixel_values"]).numpy()
        found = stored(latents, paths)
        assert found.shape == expected.shape, latents.lineage.output
        assert np.linalg.norm(found - expected) < 5e-3 * np.linalg.norm(expected), (
            latents.lineage.output
        )
        return print("equal", model_type, auto_class, *latents.lineage.output)
    if not refusal or "cannot load" in refusal:
        pytest.skip(f"transformers cannot build and save a small {model_type} from its defaults")
    return print("refused", model_type, auto_class, refusal)
