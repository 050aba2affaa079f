"""Search gives what numpy gives."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import latentry
from browser import open_page
from latentry import SpecError
from latentry.dataset.search import index
from latentry.schemas import ClassLabel, DictOf, Schema, Tensor
from support import by_id, encode, flip_bit, numpy_project, photo_folder, picture, pooled, put


def cosines(vectors, query):
    return vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)


def ranked(rows, query):
    scores = cosines(np.stack(list(rows.values())), query)
    return [list(rows)[n] for n in np.argsort(-scores)]


def ids(hits):
    return [hit.id for hit in hits]


def test_every_kind_of_query_and_filter():
    names = photo_folder(count=24)
    Path("photos/metadata.csv").write_text(
        "file_name,year\n" + "".join(f"{id_},{2000 + n % 4}\n" for n, id_ in enumerate(names))
    )
    latents = encode()[0]
    rows, first = by_id(latents), names[0]
    expected = ranked(rows, rows[first])
    hits = latents.search(image=f"photos/{first}", k=5, encoder=pooled)
    assert ids(hits) == ids(latents.search(vector=rows[first], k=5)) == expected[:5]
    assert [hit.score for hit in hits] == pytest.approx(
        cosines(np.stack([rows[id_] for id_ in expected[:5]]), rows[first]), abs=1e-6
    )
    assert [latents[hit.split][hit.position]["id"] for hit in hits] == expected[:5]
    assert [hit.label for hit in hits] == [id_.split("/")[1] for id_ in expected[:5]]

    def found(**options):
        return ids(pickle.loads(pickle.dumps(latents)).search(id=first, k=99, **options))

    assert found() == expected[1:]
    assert found(split="val") == [id_ for id_ in expected if id_.startswith("val")]
    wanted = {"label": "dog", "year": [2001, 2002]}
    assert found(where=wanted) == [id_ for id_ in expected if names.index(id_) % 4 == 1]
    view = latents["val"].take([3, 1])
    assert set(found(split=view)) == {row["id"] for row in view}
    assert found(split=view[:0]) == []

    other = latentry.save({"latent": np.ones((3, 12))}, name="other")
    for options, message in [
        ({}, "exactly one"),
        ({"id": first, "vector": rows[first]}, "exactly one"),
        ({"id": "0.png"}, "ids look like"),
        ({"id": first, "k": 0}, "at least 1"),
        ({"id": first, "split": "vall"}, "Did you mean val"),
        ({"id": first, "split": other["train"]}, "must be a view of photos"),
        ({"id": first, "where": {"label": "cow"}}, "no image has the label cow"),
        ({"id": first, "where": {"yaer": 1}}, "Did you mean year"),
        ({"vector": np.ones(5)}, r"shape \(12,\)"),
        ({"vector": np.full(12, np.nan)}, "no cosine"),
        ({"image": [picture(0), picture(1)], "encoder": pooled}, "one query at a time"),
        ({"text": "a cat", "encoder": pooled}, "cannot embed text"),
    ]:
        with pytest.raises(SpecError, match=message):
            latents.search(**options)


def test_outputs_and_channel_axes():
    def encoder(images):
        feature_map = np.tile(pooled(images)[:, :, None, None] ** 2, (1, 3, 8, 8))
        return {"map": feature_map, "vector": pooled(images)}

    first = photo_folder()[0]
    latents = encode(encoder=encoder, channel_axis=0)[0]
    for column, power in (("latent/map", 2), ("latent/vector", 1)):
        rows = {id_: row["vector"] ** power for id_, row in by_id(latents).items()}
        hits = latents.search(f"photos/{first}", column=column, encoder=encoder)
        assert ids(hits) == ranked(rows, rows[first])[:10]


def test_a_large_set_is_searched_through_its_codes(monkeypatch, cli):
    monkeypatch.setattr(index, "EXACT_ROWS", 100)
    monkeypatch.setattr(index, "_SHORTLIST", 100)
    vectors = np.random.default_rng(0).normal(5, 1, (3000, 33)).astype(np.float32)
    features = {"x": Tensor(dtype="float32", shape=(33,)), "kind": ClassLabel(names=("a", "b"))}
    data = {"x": vectors, "kind": np.arange(3000) % 2}
    latentry.save(data, name="rows", schema=Schema(features=DictOf(fields=features)))

    def recall(step=1, **options):
        latents, shared = latentry.load("rows"), 0
        for query in vectors[:20] + vectors[20:40]:
            exact = np.argsort(-cosines(vectors[::step], query))[:10] * step
            shared += len({*exact} & {h.position for h in latents.search(vector=query, **options)})
        return shared / 200

    assert recall(exact=True) == 1
    assert len(list(Path(".latentry/cache/search").glob("*.data"))) == 1
    assert recall() >= 0.95
    assert recall(2, where={"kind": "a"}) >= 0.95
    files = list(Path(".latentry/cache/search").glob("*.data"))
    assert len(files) == 2  # the vectors and the codes
    intact = [(file.read_bytes(), file.stat().st_ino) for file in files]
    recall()
    assert [file.stat().st_ino for file in files] == [inode for _, inode in intact]
    for file in files:
        flip_bit(file, 3)
    assert recall() >= 0.95
    assert [file.read_bytes() for file in files] == [content for content, _ in intact]
    assert "is intact" in cli("verify", "rows").out
    cli("gc")
    assert not list(Path(".latentry/cache/search").iterdir())


def test_a_release_outside_its_store_is_left_as_it_is(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    copy = shutil.copytree(latentry.save(np.eye(4), name="rows").path, tmp_path / "copy")
    before = sorted(copy.iterdir())
    assert latentry.load(copy).search(vector=[0, 0, 2, 1], k=1)[0].position == 2
    assert sorted(copy.iterdir()) == before
    assert list(Path("home/latentry/search").glob("*.data"))


@pytest.mark.extended
def test_the_command_and_its_page(cli):
    first = photo_folder()[0]
    put(f"photos/val/cat/{(markup := '<img src=x onerror=alert(1)>')}.png", 50)
    numpy_project()
    cli("run")
    rows = by_id(latentry.load("photos"))
    expected = ranked(rows, rows[first])
    np.save("query.npy", rows[first])
    hits = cli("search", "photos", "--vector", "query.npy", "-k", 3, "--json").json
    assert [hit["id"] for hit in hits] == expected[:3]
    query = "--image", f"photos/{first}", "--encoder", "py:model:encode"
    printed = cli("search", "photos", *query, "-k", 20, "--html", "hits.html").out
    assert printed.splitlines()[1].split() == ["1.0000", "train", "cat", first]
    with open_page(380) as page:
        page.goto(Path("hits.html").resolve().as_uri())
        assert page.evaluate("[...document.images].filter(i => i.naturalWidth).length") == 14
        assert page.get_by_text(markup).count() == 1
        assert page.get_by_text(str(Path("photos", first).absolute())).count() == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= 380

    cli(
        "search",
        "photos",
        "--id",
        first,
        "--split",
        "val",
        "--where",
        "label=cat",
        "--html",
        "a.html",
    )
    assert "split is val and label is cat" in Path("a.html").read_text()
    Path("pics.review.csv").write_text(f"id,action\n{expected[2]},drop\n")
    cli("run")
    assert "excluded" in cli("search", "photos@1.0.0", "--id", first, "--html", "a.html").err
    assert f"{expected[2]} (excluded since)" in Path("a.html").read_text()

    put(f"photos/{expected[1]}", 99)
    numpy_project(validation={"thumbnails": False})
    cli("run")
    assert "no longer has" in cli("search", "photos@1.0.0", "--id", first, "--html", "a.html").err
    assert "thumbnails: false" in cli("search", "photos", *query, "--html", "hits.html").err
    assert "data:image" not in Path("hits.html").read_text()
    assert "exactly one of --image" in cli("search", "photos", code=2).err


@pytest.mark.slow
def test_text_queries_on_imagenette_with_siglip(real_data, transformers):
    encoder = "hf:google/siglip-base-patch16-224"
    latents = latentry.encode(real_data / "imagenette", name="siglip", encoder=encoder)
    names = "tench,English springer,cassette player,chain saw,church,French horn,garbage truck"
    names = [*names.split(","), "gas pump", "golf ball", "parachute"]
    for name, label in zip(names, latents.schema.columns["label"].names, strict=True):
        assert sum(hit.label == label for hit in latents.search(text=name)) >= 9, name


def test_a_file_name_that_is_not_utf8_finds_its_row(cli):
    name = "train/cat/\udcff.png"  # as Python reads the byte 0xff in a name or an argument
    photo_folder()
    put(f"photos/{name}", 50)
    latents = encode()[0]
    hits = latents.search(id=r"train/cat/\xff.png")
    assert latents.search(id=name) == hits != []
    assert hits[0].id in cli("search", "photos", "--id", name, "--html", "hits.html").out
