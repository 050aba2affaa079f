"""`compare` on different images under one encoder."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import latentry
from latentry import DataError, SpecError
from latentry.comparison import other_images
from latentry.comparison.distances import kernel_distance
from support import encode, histogram, picture, pooled

MODEL = {"name": "model", "weights": {"w": np.ones(1)}}


def vectors(seed, rows=300, width=16, shift=0.0, spread=1.0):
    mixing = np.random.default_rng(99).normal(size=(width, width)) / width**0.5
    noise = np.random.default_rng(seed).normal(0, spread, (rows, width))
    return np.float32(noise @ mixing + shift)


def saved(name, latent, checkpoint=MODEL, **options):
    rows = [{"latent": latent}]
    return latentry.save(rows, name=name, batched=True, checkpoint=checkpoint, **options)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("rows", "width", "offset"), [(700, 48, 0), (600, 16, 30), (40, 64, 0)], ids=str
)
def test_the_figures_are_those_of_torchmetrics_and_torch_fidelity(torch, rows, width, offset):
    from torch_fidelity.metric_prc import prc_features_to_metric
    from torchmetrics.image.fid import FrechetInceptionDistance
    from torchmetrics.image.kid import KernelInceptionDistance

    real, fake = vectors(0, rows, width, offset), vectors(1, rows, width, offset + 0.2, 0.9)
    result = latentry.compare(saved("real", real), saved("fake", fake))
    features = torch.nn.Identity()
    features.num_features = width
    frechet = FrechetInceptionDistance(features)
    kernel = KernelInceptionDistance(features, subsets=1, subset_size=rows)
    real, fake = torch.from_numpy(real).double(), torch.from_numpy(fake).double()
    for metric in (frechet, kernel):
        metric.update(real, real=True)
        metric.update(fake, real=False)
    assert result.frechet_distance == pytest.approx(frechet.compute().item(), abs=1e-4)
    assert result.kernel_distance == pytest.approx(kernel.compute()[0].item(), rel=1e-4)
    expected = prc_features_to_metric(fake, real, verbose=False)
    assert (result.precision, result.recall) == pytest.approx(
        (expected["precision"], expected["recall"])
    )


def test_a_shift_has_its_known_distance(cli):
    saved("real", real := vectors(0))
    saved("shifted", real + 2)
    result = cli("compare", "real", "shifted", "--json").json
    assert result["frechet_distance"] == pytest.approx(16 * 2**2, abs=1e-4)
    assert result["precision"] == result["recall"] == 0
    assert "differs" in result["verdict"]
    assert latentry.compare("real", "shifted").model_dump(mode="json") == result


def test_a_collapsed_set_is_precise_and_the_closest_set_is_named():
    sets = {"real": vectors(0), "narrow": vectors(1, spread=0.3), "alike": vectors(2)}
    result = latentry.compare(*(saved(*item) for item in sets.items()))
    narrow, alike = result.distances
    assert narrow.precision > 0.95 > 0.05 > narrow.recall
    assert (narrow.differs_in[-1], alike.differs_in) == ("recall", [])
    assert "alike@1.0.0 cannot be told" in result.verdict
    assert result.warnings == narrow.likely_copies == alike.likely_copies == []
    saved("far", vectors(3, shift=3))
    assert "narrow@1.0.0 is the closest" in latentry.compare("real", "far", "narrow").verdict


def test_no_fault_hides_behind_the_kernel_distance():
    real, outliers = vectors(0), vectors(1)
    outliers[:5] *= 30  # which widens the interval
    thin = real * (np.arange(16) < 4)
    noisy = vectors(2) * (np.arange(16) < 4) + np.float32(0.2) * vectors(3)
    result = latentry.compare(saved("real", real), saved("outliers", outliers))
    assert result.distances[0].differs_in == ["Fréchet distance"]
    result = latentry.compare(saved("thin", thin), saved("noisy", noisy))
    assert "precision" in result.distances[0].differs_in
    sets = saved("copied", real[:200]), saved("near", vectors(4, shift=0.5)), saved("far", real + 3)
    verdict = latentry.compare("real", *sets).verdict
    assert "copied@1.0.0 repeats" in verdict
    assert "near@1.0.0 is the closest" in verdict


@pytest.mark.parametrize(("rows", "width"), [(30, 16), (300, 4), (300, 64)])
def test_fresh_samples_rarely_differ(rows, width):
    real = saved("real", vectors(0, 300, width))
    fresh = (saved(f"fresh_{n}", vectors(n, rows, width), quiet=True) for n in range(1, 11))
    assert sum(bool(each.differs_in) for each in latentry.compare(real, *fresh).distances) <= 1


@pytest.mark.parametrize("shift", [0, 0.3])
def test_the_kernel_interval_covers_the_true_distance(shift):
    def estimate(seed, rows):
        return kernel_distance(vectors(seed, rows), vectors(seed + 1000, rows, shift=shift))

    estimates = [estimate(seed, 100) for seed in range(200)]
    truth = np.mean([each.value for each in estimates])  # since it has no bias
    assert np.mean([each.low < truth < each.high for each in estimates]) > 0.9
    assert np.median([each.high - each.low for each in estimates]) < 8 * np.std(
        [each.value for each in estimates]
    )


@pytest.mark.parametrize("width", [3, 200])
def test_likely_copies_are_found_and_chance_neighbours_are_not(width):
    real, fake = vectors(0, width=width), vectors(1, width=width)
    fake[:5] = real[10:15] + vectors(2, 5, width, spread=0.2 * (width > 3))
    result = latentry.compare(saved("real", real), saved("fake", fake))
    assert result.distances[0].likely_copies == [(f"row {n}", f"row {n + 10}") for n in range(5)]
    assert "5 likely copies" in result.warnings[-1]


def test_identical_files_are_listed_whatever_their_names(cli):
    for folder, seeds in (("real", range(20)), ("fake", range(18, 30))):
        Path(folder).mkdir()
        for seed in seeds:
            picture(seed).save(f"{folder}/<{folder}{seed}>.png")
        encode(folder, name=folder, flip=folder == "real")  # further views do not matter
    pairs = latentry.compare("real", "fake").distances[0].identical_images
    assert sorted(pairs) == [(f"<fake{n}>.png", f"<real{n}>.png") for n in (18, 19)]
    assert "too few" in cli("compare", "real", "fake", "--html", "out/page.html").out
    page = Path("out/page.html").read_text()
    assert "&lt;fake18&gt;" in page
    assert page.count("data:image/png") == 2
    assert ".html" in cli("compare", "real", "fake", "--html", "real/<real1>.png", code=2).err


def test_latents_that_are_not_comparable_are_refused():
    images = np.stack([picture(seed) for seed in range(20)])
    encode(images[:10], pooled, "real")
    encode(images[9:], histogram, "other")
    encode(images[9:], pooled, "half", dtype="float16")
    encode(images[9:], pooled, "more")
    encode(images[:10], histogram, "real_too")
    saved("mine", vectors(0))
    saved("doubles", np.float64(vectors(0)))
    saved("retrained", vectors(1), MODEL | {"weights": {"w": np.zeros(1)}})
    saved("unknown", vectors(2), None)
    for pair, cause in {
        "real other": "checkpoints differ.* images: 1.*--encoder real\\.",
        "real half": "differ in dtype",
        "mine retrained": "checkpoints differ",
        "mine doubles": "float32.* and .*float64",
        "mine real": "not comparable",
        "mine unknown": "unknown@1.0.0 records no checkpoint",
        "real more real_too": "neither one encoder",
        "mine": "two or more",
    }.items():
        with pytest.raises(SpecError, match=cause):
            latentry.compare(*pair.split())
    with pytest.raises(SpecError, match="save it"):
        latentry.compare("mine", latentry.load("mine")["train"])


@pytest.mark.parametrize(
    ("latent", "cause"), [(vectors(1, 3), "too few"), (vectors(1, shift=np.nan), "NaN")]
)
def test_unusable_rows_are_refused(latent, cause):
    with pytest.raises(DataError, match=cause):
        latentry.compare(saved("real", vectors(0)), saved("bad", latent))


def test_the_frechet_distance_is_on_all_rows_without_holding_them(monkeypatch):
    real = vectors(0, 6000, 512)
    sets = saved("real", real), saved("fake", real + 1)
    monkeypatch.setattr(other_images, "SAMPLE_ROWS", 50)
    monkeypatch.setattr(other_images, "_CENTRE_ROWS", 50)
    monkeypatch.setattr("latentry.dataset.vectors.block_rows", lambda _: 100)
    tracemalloc.start()
    other_images._read(sets[0]._rows, "latent", real[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < real.nbytes
    result = latentry.compare(*sets)
    assert result.frechet_distance == pytest.approx(512, abs=1e-3)
    assert "on 50 rows" in result.method
