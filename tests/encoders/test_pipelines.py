"""A denoiser gets from a release what it gets from its pipeline's own encode_prompt and VAE."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import latentry
from latentry import SpecError
from models import cut, photos
from support import by_id, encode

pytestmark = pytest.mark.extended

CAPTIONS = ["A red Boat", "dog", "a long caption " * 90, None]


@pytest.fixture
def tiny(torch):
    pytest.importorskip("diffusers", reason="needs the torch extra")
    import pipelines

    with torch.no_grad():
        yield pipelines


@pytest.fixture(autouse=True)
def paths():
    for path, caption in zip(paths := photos(sizes=[(40, 30)] * 4), CAPTIONS, strict=True):
        if caption:
            path.with_suffix(".txt").write_text(caption)
    return paths


def made(**options):
    options = {"encoder": "pipe", "text_encoder": "pipe", "size": 16} | options
    return encode("photos", name="art", **options)


def pixels_of(torch, ids):
    images = [cut(Path("photos", id_), (16, 16), resample=Image.LANCZOS) for id_ in ids]
    return torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1


def own_latents(torch, pipe, images):
    """The mean, scaled as the pipeline's image-to-image twin scales it."""
    import diffusers

    vae, name = pipe.vae, type(pipe).__name__
    if "Flux2" in name:
        return pipe._encode_vae_image(images, None)
    if "Qwen" in name:
        vae.encode = lambda x, own=vae.encode: diffusers.models.autoencoders.vae.EncoderOutput(
            own(x).latent_dist.mean
        )
        mean, std = (torch.tensor(vae.config[f"latents_{key}"]) for key in ("mean", "std"))
        latents = vae.encode(images[:, :, None]).latent[:, :, 0]
        return (latents - mean.view(-1, 1, 1)) / std.view(-1, 1, 1)
    result = vae.encode(images)[0]
    mean = result if "Sana" in name else result.mean
    return (mean - (vae.config.get("shift_factor") or 0)) * vae.config.scaling_factor


def own_text(pipe, prompts):
    """The embeddings, the pooled vectors and the mask."""
    name = type(pipe).__name__
    if name == "StableDiffusionPipeline":
        return pipe.encode_prompt(prompts, "cpu", 1, False)[0], None, None
    result = pipe.encode_prompt(prompts, *[None] * 2 * ("Diffusion3" in name))
    if "Diffusion" in name:
        return result[0], result[2], None
    if name == "FluxPipeline":
        return result[0], result[1], None
    return result[0], None, result[1] if name[:4] in ("PixA", "Sana", "Qwen") else None


def denoise(torch, pipe, latents, text, pooled, mask):
    name, (rows, channels, height, width) = type(pipe).__name__, latents.shape
    time = torch.full([rows], 0.5)
    if name == "StableDiffusionPipeline":
        return pipe.unet(latents, time, text).sample
    if name == "StableDiffusionXLPipeline":
        added = {"text_embeds": pooled, "time_ids": torch.ones(rows, 6)}
        return pipe.unet(latents, time, text, added_cond_kwargs=added).sample
    if name == "ZImagePipeline":
        texts = text if mask is None else [x[real] for x, real in zip(text, mask, strict=True)]
        return torch.stack(pipe.transformer(list(latents[:, :, None]), time, texts)[0])
    given = {"pooled_projections": pooled} if pooled is not None else {}
    if name == "FluxPipeline":
        given["img_ids"] = pipe._prepare_latent_image_ids(1, height // 2, width // 2, "cpu", None)
        given["txt_ids"] = torch.zeros(text.shape[1], 3)
    if "Flux2" in name:
        given = {
            "img_ids": pipe._prepare_latent_ids(latents),
            "txt_ids": pipe._prepare_text_ids(text),
        }
        latents = pipe._pack_latents(latents)
    elif name in ("FluxPipeline", "QwenImagePipeline"):
        latents = pipe._pack_latents(latents, rows, channels, height, width)
    if name == "QwenImagePipeline":
        shapes = [[(1, height // 2, width // 2)]] * rows
        given = {"encoder_hidden_states_mask": mask, "img_shapes": shapes}
    elif mask is not None:
        given = {"encoder_attention_mask": mask}
    return pipe.transformer(latents, encoder_hidden_states=text, timestep=time, **given)[0]


@pytest.mark.parametrize(
    "name",
    [
        *("StableDiffusionPipeline", "StableDiffusionXLPipeline", "StableDiffusion3Pipeline"),
        *("FluxPipeline", "Flux2Pipeline", "PixArtSigmaPipeline", "SanaPipeline"),
        *("QwenImagePipeline", "ZImagePipeline"),
        pytest.param("Flux2KleinPipeline", marks=pytest.mark.weekly),
    ],
)
def test_one_denoiser_step(torch, tiny, name):
    (pipe := tiny.pipeline(name)).save_pretrained("pipe")
    for denoiser in ("unet", "transformer"):
        shutil.rmtree(f"pipe/{denoiser}", ignore_errors=True)
    latents, _ = made(output="mean")
    batch = next(iter(latents["train"].sampled().to_torch(4)))
    prompts = [caption or "" for caption in batch["caption"]]
    ours = [batch.get(f"text_{key}") for key in ("embedding", "pooled", "embedding_mask")]
    theirs = own_latents(torch, pipe, pixels_of(torch, batch["id"])), *own_text(pipe, prompts)
    expected = denoise(torch, pipe, *theirs)
    torch.testing.assert_close(
        denoise(torch, pipe, batch["latent"], *ours), expected, atol=1e-4, rtol=0
    )
    if name != "ZImagePipeline":  # which gives a list
        torch.testing.assert_close(ours[0], theirs[1], atol=1e-5, rtol=1e-4)
        np.testing.assert_allclose(
            latents.embed(text=prompts)["text_embedding"], ours[0], atol=1e-5
        )

    assert [id_ for id_, is_cut in by_id(latents, "text_truncated").items() if is_cut] == ["2.png"]
    for key, values in latents.empty_text.items():
        np.testing.assert_array_equal(values, latents["train"].get("3.png")[key], strict=True)


def test_a_length_of_ones_own_and_the_disk_that_it_takes(tiny, tfds):
    (pipe := tiny.pipeline("StableDiffusion3Pipeline")).save_pretrained("pipe")
    options = {"encoder": "pipe", "text_encoder": "pipe", "size": 16, "text_max_length": 400}
    forecast = latentry.encode("photos", name="art", dry_run=True, **options)
    latents, _ = made(**options)
    expected = pipe.encode_prompt("dog", None, None, max_sequence_length=400)[0][0]
    np.testing.assert_allclose(by_id(latents, "text_embedding")["1.png"], expected, atol=1e-5)
    for kind, files in [
        ("release", latents.path.glob("*.tfrecord-*")),
        ("checkpoints", Path(".latentry/checkpoints").rglob("*.*")),
    ]:
        size = sum(file.stat().st_size for file in files if file.is_file())
        assert forecast.bytes[kind] == pytest.approx(size, rel=0.1)
    row = next(iter(tfds.builder_from_directory(latents.path).as_dataset("train")))
    assert row["text_embedding"].shape == (16 + 400, 16)


def test_sd_3_without_t5_and_with_an_adapter(tiny):
    import peft

    pipe = tiny.pipeline("StableDiffusion3Pipeline")
    pipe.register_modules(text_encoder_3=None, tokenizer_3=None)
    pipe.save_pretrained("base")
    pipe.text_encoder.name_or_path = "base/text_encoder"
    pipe.text_encoder.add_adapter(
        peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    )
    pipe.save_pretrained("pipe")
    expected = pipe.encode_prompt("dog", None, None)[0][0]
    np.testing.assert_allclose(by_id(made()[0], "text_embedding")["1.png"], expected, atol=1e-5)

    pipe.save_lora_weights(
        "pipe", text_encoder_lora_layers=pipe.text_encoder.get_adapter_state_dict()
    )
    with pytest.raises(SpecError, match="fuse_lora"):
        made()


def test_a_stored_mask_stays_with_its_embeddings(tiny):
    tiny.pipeline("PixArtSigmaPipeline").save_pretrained("pipe")
    latents, _ = made(dtype="bfloat16", text_max_length=12)
    saved = latentry.save(latents["train"].sampled(), name="drawn")
    for source in (latents, saved):
        for batch in (next(source["train"].batches(4)), next(iter(source["train"].to_tf(4)))):
            assert sorted(np.sum(batch["text_embedding_mask"], 1)) == [1, 4, 9, 12]
        assert source.empty_text["text_embedding_mask"].tolist() == [True] + [False] * 11


def test_plain_keeps_the_latents_of_one_text_encoder(tiny):
    tiny.pipeline("FluxPipeline").save_pretrained("pipe")
    with pytest.raises(SpecError, match="plain"):
        made(text_encoder="pipe/text_encoder_2")
    first, _ = made(text_plain=True)
    assert by_id(first, "text_embedding")["1.png"].shape == (5, 8)
    latents, counts = made(accept=True)
    assert (latents.version, counts.encoded, counts.encoded_texts) == ("2.0.0", 0, 3)
    assert latentry.update("art", text_plain=True).lineage.text == first.lineage.text


def test_what_is_refused(tiny):
    tiny.pipeline("StableDiffusionXLPipeline").save_pretrained("pipe")
    with pytest.raises(SpecError, match="always takes 16"):
        made(text_max_length=8)
    index = json.loads((file := Path("pipe/model_index.json")).read_text())
    for changes, word in [
        ({"_class_name": "KolorsPipeline"}, "cannot read the prompts"),
        ({"_class_name": ["own_file", "OwnPipeline"]}, "cannot read the prompts"),
        ({"_class_name": "QwenImageEditPipeline"}, "together with an image"),
        ({"text_encoder": ["own_file", "OwnModel"]}, "never runs"),
    ]:
        file.write_text(json.dumps(index | changes))
        with pytest.raises(SpecError, match=word):
            made()


@pytest.mark.parametrize(
    "name",
    [
        *("AutoencoderKLFlux2", "AutoencoderKLWan", "AutoencoderTiny", "AutoencoderKLQwenImage21"),
        *(
            pytest.param(name, marks=pytest.mark.weekly)
            for name in (
                *("AutoencoderDC", "AsymmetricAutoencoderKL", "AutoencoderKLKVAE"),
                *("AutoencoderKLHunyuanImage", "AutoencoderKLHunyuanImageRefiner"),
                *("AutoencoderKLHunyuanVideo", "AutoencoderKLMiniMaxH3Image"),
                *("AutoencoderKLPImageOSS", "AutoencoderRAE"),
            )
        ),
    ],
)
def test_an_autoencoder_is_stored_unchanged_and_decode_undoes_sampled(torch, tiny, name):
    (vae := tiny.autoencoder(name)).save_pretrained("vae")
    latents, _ = made(encoder="vae", text_encoder=None, flip=True)
    row = latents["train"][0]
    mean, std = (0, 1) if "RAE" in name else (0.5, 0.5)
    if name.endswith(("H3Image", "OSS")):
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    images = (pixels_of(torch, [row["id"]]) / 2 + 0.5 - mean) / std
    images = torch.cat([images, torch.ones(1, 1, 16, 16)], 1) if "21" in name else images
    is_video = name.endswith(("Wan", "21", "Refiner", "Video", "OSS"))
    result = vae.encode(images[:, :, None] if is_video else images)[0]
    named = (
        {"mean": result} if torch.is_tensor(result) else {"mean": result.mean, "std": result.std}
    )
    assert row["latent"].keys() == named.keys()
    for key, values in named.items():
        np.testing.assert_allclose(row["latent"][key][0], values.squeeze(), atol=1e-4)

    image = (vae.decode(named["mean"])[0].squeeze()[:3] * std + mean).clip(0, 1).permute(
        1, 2, 0
    ) * 255
    np.testing.assert_allclose(latents.decode(row["latent"])[0], image, atol=0.6)
    means = encode("photos", name="means", encoder="vae", size=16, output="mean")[0]
    drawn = means["train"].sampled().get(row["id"])["latent"]
    np.testing.assert_allclose(means.decode(drawn), image, atol=0.6)


def test_the_pixels_of_diffusers_training_scripts(torch, tiny):
    from torchvision import transforms

    (vae := tiny.autoencoder("AutoencoderKL")).save_pretrained("vae")
    paths = photos("odd")
    options = {"size": 16, "resize": 16, "crop_rounding": "nearest", "color_profiles": False}
    stored = by_id(encode("odd", name="odd", encoder="vae", **options)[0])
    steps = transforms.Resize(16, transforms.InterpolationMode.LANCZOS), transforms.CenterCrop(16)
    script = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize([0.5], [0.5])])
    for path in paths:
        mean = vae.encode(script(Image.open(path))[None]).latent_dist.mean[0]
        np.testing.assert_allclose(stored[path.name]["mean"], mean, atol=2e-2)
