"""VAEs and text encoders give the numbers that diffusers and transformers give."""

import json
import signal
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import latentry
from browser import open_page
from latentry import LatentryError, SpecError
from latentry.encoders.huggingface.repository import HubRepository
from latentry.store.fs import locate
from models import cut, in_buckets, photos
from support import ROOT, by_id, materialise, pooled, put, python, run_snippet, write_project

pytestmark = pytest.mark.extended

T5 = "google-t5/t5-small"
WAYS = {"down": "DownEncoder", "up": "UpDecoder"}
CAPTIONS = ["red", "red dog dog", "dog " * 20, "red", "", None]


@pytest.fixture
def diffusers(torch):
    with torch.no_grad():
        yield pytest.importorskip("diffusers", reason="needs the torch extra")


@pytest.fixture(autouse=True)
def paths():
    for path, caption in zip(paths := photos(), CAPTIONS, strict=True):
        if caption is not None:
            path.with_suffix(".txt").write_text(caption)
    return paths


@pytest.fixture
def save_vae(torch, diffusers):
    def save(folder="vae", **config):
        torch.manual_seed(0)
        blocks = {f"{way}_block_types": [f"{kind}Block2D"] * 3 for way, kind in WAYS.items()}
        vae = diffusers.AutoencoderKL(
            block_out_channels=[8] * 3, norm_num_groups=4, **blocks, **config
        )
        vae.save_pretrained(folder)
        return vae.eval()

    return save


@pytest.fixture
def save_clip(torch, transformers):
    def save(folder="clip", class_name="CLIPTextModel", tokenizer_folder=None, seed=0):
        letters = [letter + end for end in ("", "</w>") for letter in "abcdefghijklmnopqrstuvwxyz"]
        words = [*letters, "<|startoftext|>", "<|endoftext|>"]
        tokenizer = transformers.CLIPTokenizer({word: n for n, word in enumerate(words)}, [])
        shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2}
        shape |= {"num_attention_heads": 2}
        text = shape | {"vocab_size": 54, "max_position_embeddings": 16, "eos_token_id": 53}
        config = transformers.CLIPTextConfig(**text, projection_dim=6)
        if class_name == "CLIPModel":
            config = transformers.CLIPConfig(text_config=text, vision_config=shape)
        torch.manual_seed(seed)
        (model := getattr(transformers, class_name)(config)).save_pretrained(folder)
        tokenizer.save_pretrained(tokenizer_folder or folder)
        return getattr(
            model, "text_model", model
        ) if class_name == "CLIPModel" else model, tokenizer

    return save


def encode(encoder="vae", **options):
    return in_buckets(encoder=encoder, channel_axis=None, **options)


def with_pixels(torch, latents, paths):
    """Each row, and its views as a VAE takes them."""
    for path in paths:
        row = latents["train"].get(path.name)
        views = zip(latents.lineage.views.names, row["crop_offset"], strict=True)
        pixels = [cut(path, row["bucket"], at, view == "flip", Image.LANCZOS) for view, at in views]
        yield row, torch.tensor(np.stack(pixels)).permute(0, 3, 1, 2) / 127.5 - 1


def assert_like_diffusers(torch, vae, latents, paths):
    for row, pixels in with_pixels(torch, latents, paths):
        posterior = vae.encode(pixels).latent_dist
        np.testing.assert_allclose(row["latent"]["mean"], posterior.mean, rtol=1e-3, atol=1e-3)
        np.testing.assert_allclose(row["latent"]["std"], posterior.std, rtol=1e-3)


def assert_like_transformers(model, tokenizer, latents, limit, pooled=None):
    rows = [*latents["train"], latents.empty_text | {"caption": ""}]
    for row in rows:
        tokens = tokenizer(
            row["caption"] or "", truncation=True, max_length=limit, return_tensors="pt"
        )
        result = model.eval()(**tokens)
        # In float32, transformers' own T5 is up to 2.3e-5 from its result in float64.
        np.testing.assert_allclose(row["text_embedding"], result.last_hidden_state[0], atol=5e-5)
        assert ("text_pooled" in row) == bool(pooled)
        if pooled:
            np.testing.assert_allclose(row["text_pooled"], result[pooled][0], atol=2e-5)


@pytest.mark.each_kind
@pytest.mark.parametrize(
    ("config", "scaled"),
    [
        ({}, lambda z: z * 0.18215),
        ({"scaling_factor": 1.5, "shift_factor": 0.25}, lambda z: (z - 0.25) * 1.5),
        (
            {"scaling_factor": 0.5, "latents_mean": [1, 2, 3, 4], "latents_std": [5, 6, 7, 8]},
            lambda z: ((z.T - [1, 2, 3, 4]) * 0.5 / [5, 6, 7, 8]).T,
        ),
    ],
    ids=["scale", "shift", "per_channel"],
)
def test_a_vae_is_stored_sampled_and_decoded(torch, save_vae, paths, config, scaled):
    vae = save_vae(**config)
    latents, _ = encode(flip=True, crops=1)
    assert_like_diffusers(torch, vae, latents, paths)
    assert latents.lineage.checkpoint.vae.pixel_range == (-1, 1)

    plain = encode(name="plain")[0]
    stored = plain["train"][0]["latent"]
    first = plain["train"][:1].sampled()
    draws = np.array([next(first.batches(1, epoch=n))["latent"][0] for n in range(50)])
    deviation = scaled(stored["mean"] + stored["std"]) - scaled(stored["mean"])
    noise = (draws - scaled(stored["mean"])) / deviation
    assert (noise.mean(), noise.std(0, ddof=1).mean()) == pytest.approx((0, 1), abs=0.04)

    image = vae.decode(torch.tensor(stored["mean"][None])).sample[0].permute(1, 2, 0).numpy()
    for latent in (stored, torch.tensor(scaled(stored["mean"]))):
        np.testing.assert_allclose(plain.decode(latent), (image.clip(-1, 1) + 1) * 127.5, atol=0.51)
    row = plain["train"][0]
    original = cut(Path("photos", row["id"]), row["bucket"], resample=Image.LANCZOS)
    psnr = 10 * np.log10(255**2 / np.mean((plain.decode(stored) - original.astype(float)) ** 2))
    assert plain.report.reconstruction.psnr[row["id"]] == pytest.approx(psnr, abs=0.01)
    assert "Decoded latents are far from their images" in plain.report.warnings[-1]
    with pytest.raises(SpecError, match="leave normalized out"):
        plain["train"].normalized().sampled()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "scale"), [("sd-vae-ft-mse", 0.18215), ("sdxl-vae", 0.13025)])
def test_published_vaes(torch, diffusers, real_data, name, scale):
    """SDXL's VAE rounds by up to 6e-3 in float32, so diffusers' own error is the measure."""
    Path("art").mkdir()
    files = sorted((real_data / "photos").glob("*.JPEG"))
    paths = [file for file in files if "icc_profile" not in Image.open(file).info][:4]  # see `cut`
    for path in paths:
        Path("art", path.name).symlink_to(path)
    latents, _ = encode(f"hf:stabilityai/{name}", source="art", buckets=128, flip=True)
    vae = diffusers.AutoencoderKL.from_pretrained(f"stabilityai/{name}")
    results = [
        (row["latent"], vars(vae.float().encode(x)[0]), vars(vae.double().encode(x.double())[0]))
        for row, x in with_pixels(torch, latents, paths)
    ]
    for key in ("mean", "std"):
        ours, theirs, exact = (
            np.concatenate([np.ravel(result[key]) for result in each])
            for each in zip(*results, strict=True)
        )
        assert np.linalg.norm(ours - exact) < 2 * np.linalg.norm(theirs - exact)
    assert latents.lineage.checkpoint.vae.scale == (scale,)
    assert latents.report.reconstruction.mean_psnr > 20


@pytest.mark.parametrize(
    ("class_name", "folder", "reference", "pooled"),
    [
        ("CLIPTextModel", "sd/text_encoder", "sd", "pooler_output"),
        ("CLIPTextModelWithProjection", "sd/text_encoder_2", "sd/text_encoder_2", "text_embeds"),
        ("CLIPModel", "clip", "hf:./clip", "pooler_output"),
    ],
)
def test_clip_alone_and_in_a_pipeline(save_vae, save_clip, class_name, folder, reference, pooled):
    save_vae("sd/vae")
    Path("sd/model_index.json").write_text("{}")
    clip, tokenizer = save_clip(folder, class_name, folder.replace("text_encoder", "tokenizer"))
    latents, counts = encode("sd", text_encoder=reference, text_plain=True)
    assert_like_transformers(clip, tokenizer, latents, 16, pooled)
    assert counts.encoded_texts == 3
    assert [id_ for id_, was_cut in by_id(latents, "text_truncated").items() if was_cut] == [
        "2.png"
    ]
    assert (latents.report.captions.truncated, latents.report.captions.empty) == (1, 2)
    assert latents.report.flagged("warnings") == ["2.png", "4.png", "5.png"]


def test_captions_of_many_lengths_fill_their_batches(
    monkeypatch, transformers, diffusers, save_clip
):
    clip, tokenizer = save_clip()
    for number in range(12):
        put(f"many/{number}.png", number)
        Path(f"many/{number}.txt").write_text("a" * (number + 1))  # 3 to 14 tokens
    sizes, forward = [], transformers.CLIPTextModel.forward

    def recording(model, input_ids, **options):
        sizes.append(len(input_ids))
        return forward(model, input_ids, **options)

    with monkeypatch.context() as patch:
        patch.setattr(transformers.CLIPTextModel, "forward", recording)
        options = {"size": 16, "text_encoder": "hf:./clip", "batch_size": 6}
        latents = latentry.encode("many", name="a", encoder=pooled, **options)
    assert sizes.count(6) >= 2
    assert_like_transformers(clip, tokenizer, latents, 16, "pooler_output")


def test_a_text_model_that_sees_its_padding_gets_none(torch, transformers, save_clip):
    tokenizer = save_clip("bert")[1]
    shape = {"hidden_size": 8, "intermediate_size": 8, "intra_bottleneck_size": 8}
    shape |= {"embedding_size": 8, "num_hidden_layers": 1, "initializer_range": 0.5}
    config = transformers.MobileBertConfig(vocab_size=54, max_position_embeddings=16, **shape)
    (model := transformers.MobileBertModel(config)).save_pretrained("bert")
    latents = latentry.encode("photos", name="a", encoder=pooled, size=16, text_encoder="hf:./bert")
    row = latents["train"].get("0.png")
    with torch.no_grad():
        expected = model.eval()(**tokenizer(row["caption"], return_tensors="pt"))[0][0]
    np.testing.assert_allclose(row["text_embedding"], expected, rtol=1e-4, atol=1e-4)


def test_a_pipeline_on_the_hub(monkeypatch, save_vae, save_clip):
    root = Path("snapshots/abc123")
    save_vae(root / "vae")
    save_clip(root / "text_encoder_2", tokenizer_folder=root / "tokenizer_2")
    (root / "model_index.json").write_text("{}")

    def find(self, name):
        file = root / self.name.removeprefix("a/sd").lstrip("/") / name
        return locate(file) if file.is_file() else None

    monkeypatch.setattr(HubRepository, "find", find)
    lineage = encode("hf:a/sd", text_encoder="hf:a/sd/text_encoder_2", text_plain=True)[0].lineage
    assert lineage.checkpoint.commit == lineage.text.checkpoint.commit == "abc123"


def test_text_and_images_change_independently(cli, save_vae, save_clip, paths):
    save_vae()
    save_clip()
    options = {"text_encoder": "clip", "flip": True}
    first, _ = encode(**options)
    paths[0].with_suffix(".txt").write_text("a cat")
    plan = cli("run", "--dry-run", "--json").json
    assert (plan["version"], plan["encode"], plan["encode_texts"]) == ("1.1.0", 0, 1)
    cli("gc")
    latents, counts = encode(**options)
    assert (latents.version, counts.encoded, counts.encoded_texts) == ("1.1.0", 0, 1)
    assert len(by_id(latents, "text_embedding")["0.png"]) == 6
    assert encode(**options)[0].version == "1.1.0"

    clip, tokenizer = save_clip(seed=1)
    latents, counts = encode(**options)
    assert (latents.version, counts.encoded, counts.encoded_texts) == ("2.0.0", 0, 4)
    assert_like_transformers(clip, tokenizer, latents, 16, "pooler_output")
    assert "Text encoded by photos_text_encoder@2.0.0" in latents.release_notes["2.0.0"]
    assert "photos_text_encoder@2.0.0" in cli("diff", "photos@1.1.0", "photos").out
    with pytest.raises(LatentryError, match="not by the weights of photos_text_encoder@1"):
        latentry.load("photos", checkpoint="photos_text_encoder@1.0.0")
    embedded = first.embed(text=["red dog dog", "red"])  # with its own, older weights
    expected = by_id(first, "text_embedding")["3.png"]
    found = embedded["text_embedding"][1][embedded["text_embedding_mask"][1]]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_every_reader_pads_text(torch, save_vae, save_clip):
    save_vae()
    save_clip()
    latents, _ = encode(text_encoder="clip", dtype="float16", flip=True)
    saved = latentry.save(latents["train"].sampled(), name="drawn")
    np.testing.assert_equal(saved.empty_text, latents.empty_text)
    train, stored = latents["train"].sampled(), by_id(latents, "text_embedding")
    options = {"shuffle": True, "epoch": 0}
    loader = torch.utils.data.DataLoader(train.to_torch(3, **options), None, num_workers=2)
    readers = loader, train.to_tf(3, **options), saved["train"].batches(3, **options)
    for batch, *others in zip(train.batches(3, **options), *readers, strict=True):
        text, mask = batch["text_embedding"], batch["text_embedding_mask"]
        np.testing.assert_array_equal(text[mask], np.concatenate([stored[n] for n in batch["id"]]))
        assert not text[~mask].any()
        for other in others:
            for name in ("latent", "text_embedding", "text_embedding_mask", "text_pooled"):
                np.testing.assert_array_equal(other[name], batch[name])
    passes = [next(iter(train[:1].to_torch(1, shuffle=True)))["latent"] for _ in range(2)]
    assert not torch.equal(*passes)


def test_a_saved_join_keeps_both_text_encoders(save_vae, save_clip):
    save_vae()
    for seed, name in enumerate("ab"):
        save_clip(name, seed=seed)
    a, b = (encode(name=name, text_encoder=name)[0]["train"] for name in "ab")
    joined = a.join(b.select("id", "text_embedding"))
    latentry.save(latentry.save(joined, name="both")["train"], name="again")
    again = latentry.load("again", checkpoint="b_text_encoder")
    np.testing.assert_equal(*(list(split.batches(3)) for split in (again["train"], joined)))
    latentry.save(b.select("id", "text_pooled"), name="pooled")
    assert latentry.load("pooled", checkpoint="b_text_encoder").version == "1.0.0"
    assert latentry.save(a.select("id", "text_pooled"), name="pooled").version == "2.0.0"
    with pytest.raises(SpecError, match=r"decode with its parent, a@1\.0\.0"):
        latentry.save(a.sampled(), name="drawn").decode(a.sampled()[0]["latent"])


def test_the_release_button_and_the_report(save_vae, save_clip):
    save_vae()
    save_clip()
    encoders = {"enc": {"kind": "hf", "path": "vae"}, "clip": {"kind": "hf", "path": "clip"}}
    options = {"buckets": {"size": 32, "step": 8}, "text": {"encoder": "clip"}}
    write_project({}, extra={"encoders": encoders}, **options)
    assert materialise("photos/release").success
    latents = latentry.load("photos")
    assert latents.lineage.text.checkpoint.ref == "clip@1.0.0"
    with open_page(380) as page:
        page.goto((latents.path / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        widths = page.locator("#decoded img").evaluate_all("all => all.map(x => x.naturalWidth)")
        assert widths[::2] == widths[1::2] == [row["bucket"][1] for row in latents["train"][:4]]
        assert "24 × 40 3" in " ".join(page.inner_text("#buckets").split())  # noqa: RUF001
    write_project({}, extra={"encoders": encoders}, validation={"thumbnails": False}, **options)
    Path("photos/0.txt").write_text("new")
    assert materialise("photos/release").success
    assert "data:image/" not in (latentry.load("photos").path / "report.html").read_text()


def test_edm2(cli, save_vae):
    save_vae()
    Path("photos/metadata.csv").write_text(
        "file_name,label\n" + "".join(f"{n}.png,{'ab'[n % 2]}\n" for n in range(6))
    )
    options = {"buckets": None, "bucket_step": None, "size": 16, "dtype": "float16"}
    latents, _ = encode(flip=True, normalize="unit", **options)
    assert "in 0..1, which suits EDM2" in cli("export", "photos", "out", "--format", "edm2").err
    labels = json.loads(Path("out/train/dataset.json").read_text())["labels"]
    assert labels[11][0] == "00000/img-mean-std-00000011.npy"
    for (name, label), entry in zip(
        labels, pq.read_table("out/train.ids.parquet").to_pylist(), strict=True
    ):
        row, view = latents["train"].get(entry["id"]), ["plain", "flip"].index(entry["view"])
        expected = np.concatenate([row["latent"][key][view] for key in ("mean", "std")], dtype="f4")
        np.testing.assert_array_equal(np.load(f"out/train/{name}"), expected, strict=True)
        assert (name, label) == (entry["file"], row["label"])
    snippet = run_snippet(Path("out"))
    np.testing.assert_array_equal(snippet["std"], latents["train"][0]["latent"]["std"][0])
    with pytest.raises(SpecError, match="not sampled"):
        latents["train"].sampled().export("sampled", "edm2")
    with pytest.raises(SpecError, match="squares of one size"):
        encode(name="other")[0].export("buckets", "edm2")


def test_repa_pairs_each_image_with_its_own_latent(torch, save_vae):
    vae = save_vae()
    latents, _ = encode(flip=True, buckets=None, bucket_step=None, size=16)
    latents.export("out", "edm2")
    # REPA sorts each folder's files, pairs them by position, and looks up labels by file.
    folder = Path("out/train.repa")
    images, moments = sorted(folder.glob("images/*/*.png")), sorted(folder.glob("vae-sd/*/*.npy"))
    labels = dict(json.loads((folder / "vae-sd/dataset.json").read_text())["labels"])
    assert len(images) == 12
    for image, file in zip(images, moments, strict=True):
        pixels = torch.tensor(np.array(Image.open(image))).permute(2, 0, 1)[None] / 127.5 - 1
        np.testing.assert_allclose(
            np.load(file)[:4], vae.encode(pixels).latent_dist.mean[0], atol=1e-3
        )
        assert labels[str(file.relative_to(folder / "vae-sd"))] == 0


def test_edm2_refuses_a_partly_labelled_split(save_vae):
    save_vae()
    Path("photos/metadata.csv").write_text("file_name,label\n0.png,a\n1.png,b\n")
    with pytest.raises(SpecError, match="label"):
        encode(buckets=None, bucket_step=None, size=16)[0].export("out", "edm2")


def test_a_t5_that_overflows_float16_is_finite_in_mixed_float16(transformers, save_vae, save_clip):
    save_vae()
    save_clip("t5")  # for its tokenizer
    shape = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2, "vocab_size": 54}
    model = transformers.T5EncoderModel(transformers.T5Config(**shape))
    model.encoder.block[0].layer[1].DenseReluDense.wo.weight.data *= 1e6  # as in Flan-T5
    model.save_pretrained("t5")
    options = {"text_encoder": "t5", "text_max_length": 8}
    exact, mixed = (
        by_id(encode(name=name, precision=name, **options)[0], "text_embedding")["1.png"]
        for name in ("float32", "mixed_float16")
    )
    np.testing.assert_allclose(mixed, exact, atol=1e-2)


def test_what_is_refused(diffusers, save_vae, save_clip):
    save_vae()
    save_clip()
    diffusers.VQModel().save_config("codes")
    save_vae("half").save_pretrained("half", variant="fp16")
    Path("half/diffusion_pytorch_model.safetensors").unlink()
    assert encode("half", name="half")[0].lineage.key.digest == encode()[0].lineage.key.digest
    vae = save_vae("partial")
    del vae.quant_conv
    vae.save_pretrained("partial")
    for options, message in [
        ({"encoder": "codes"}, "VQModel is not an autoencoder whose"),
        ({"encoder": "partial"}, "would be random"),
        ({"bucket_step": 2}, "takes sides that are multiples of 4"),
        ({"text_encoder": "vae"}, "not a supported text encoder"),
        ({"text_encoder": "clip", "text_column": "captions"}, "Did you mean caption"),
        ({"text_encoder": "clip", "text_max_length": 17}, "takes up to 16 tokens"),
    ]:
        with pytest.raises(SpecError, match=message):
            encode(**options)


def test_a_vit_takes_buckets_through_its_own_library(torch, transformers, paths):
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
    model = transformers.Dinov2Model(transformers.Dinov2Config(image_size=32, **shape)).eval()
    model.save_pretrained("dino")
    transformers.ViTImageProcessorPil(size=32, resample=3).save_pretrained("dino")
    tokens = by_id(encode("dino", output="tokens")[0])["1.png"]
    pixels = torch.tensor(cut(paths[1], (40, 24))[None].copy()).permute(0, 3, 1, 2) / 127.5 - 1
    np.testing.assert_allclose(tokens, model(pixels).last_hidden_state[0, 1:].detach(), atol=1e-5)


# Dies as soon as 25 parts, each of one view, are in the cache.
KILLED = """
import os, signal
from latentry.cli import main
from latentry.pipeline.latent_tfrecords import items, tasks
tasks.COMMIT_EVERY_SECONDS, commit, parts = 0, items.Items.commit, []
def dying(*arguments):
    parts.append(commit(*arguments))
    if len(parts) == 25:
        os.kill(os.getpid(), signal.SIGKILL)
items.Items.commit = dying
main()
"""


@pytest.mark.weekly
def test_real_photos_on_workers_after_a_kill_and_in_training(
    cli, real_data, transformers, save_vae, tfds
):
    save_vae()
    Path("art").mkdir()
    for file in (real_data / "photos").glob("*.JPEG"):
        Path("art", file.name).symlink_to(file)
        Path("art", f"{file.stem}.txt").write_text(f"a photo of {file.stem[10:]}, café")
    flags = f"--buckets 32 --bucket-step 8 --flip --text-encoder hf:{T5} --json"
    command = f"encode art --name art --encoder vae {flags}".split()
    images = cli(*command).json["images"]
    latents = latentry.load("art")
    t5 = transformers.T5EncoderModel.from_pretrained(T5)
    assert_like_transformers(t5, transformers.AutoTokenizer.from_pretrained(T5), latents, 512)

    cli(*command, "--store", "workers", "--workers", 2)
    python("-c", KILLED, *command, "--store", "killed", "--batch-size", 1, code=-signal.SIGKILL)
    assert cli(*command, "--store", "killed").json["encoded_views"] == 2 * images - 25
    for store in (".latentry", "workers", "killed"):
        builder = tfds.builder_from_directory(latentry.load("art", store=store).path)
        rows = tfds.as_numpy(builder.as_dataset("train"))
        for theirs, ours in zip(rows, latents["train"], strict=True):
            assert theirs["id"].decode() == ours["id"]
            for name in ("mean", "std"):
                np.testing.assert_allclose(theirs["latent"][name], ours["latent"][name], atol=1e-5)
            for name in ("text_embedding", "bucket", "original_size", "crop_offset"):
                np.testing.assert_allclose(theirs[name], ours[name], atol=1e-5)

    example = ROOT / "examples/latent_diffusion.py"
    assert len(example.read_text().splitlines()) < 60
    trained = python(example, "art", 20)
    assert "Traceback" not in trained.err
    losses = [float(line.split()[3]) for line in trained.out.splitlines()]
    assert np.mean(losses[-5:]) < 0.8 * losses[0]
    assert Image.open("sample.png").size[::-1] in set(map(tuple, by_id(latents, "bucket").values()))
