"""An export's dataset card, read by `datasets` and as Markdown, and class names for SQL."""

import json
import re
import tempfile
from pathlib import Path

import duckdb
import ml_dtypes
import numpy as np
import pyarrow.parquet as pq
import pytest
from huggingface_hub import DatasetCard
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import latentry
from any_data import saved, schemas
from latentry.dataset.export.card import dataset_card
from latentry.schemas import Bytes, ClassLabel, ListOf, Nullable, Tensor, Text
from latentry.schemas.export import ExportManifest
from support import SCALE, encode, photo_folder, run_snippet

PETS = ClassLabel(names=["cat", "08", "no"])
SCHEMA = {
    "latent": {
        "cls": Tensor(dtype="float16", shape=(2,)),
        "tokens": Tensor(dtype="bfloat16", shape=(None, 2)),
    },
    "label": PETS,
    "guess": Nullable(item=PETS),
    "tags": ListOf(item=PETS),
    "box": Nullable(item=Tensor(dtype="int32", shape=(2,))),
    "caption": Text(),
    "raw": Bytes(),
}
ROWS = [
    {
        "latent": {"cls": np.float16([n, 0.5]), "tokens": np.ones((n, 2), ml_dtypes.bfloat16)},
        "label": n - 1,
        "guess": None if n == 1 else n,
        "tags": [2, -1][:n],
        "box": np.int32([n, 7]) if n else None,
        "caption": f"é{n}",
        "raw": bytes(n),
    }
    for n in range(3)
]
MARKUP = [
    *("<img src=x onerror=alert(1)>", "[a](https://example.com)", "![a](b)", "www.1example.com"),
    *("a\n---\nlicense: mit", "\n```\n# Title", "`", "``a` *b*", "a | b\n-|-", "$$x$$", "1. one"),
    *(
        "- item",
        "&lt;",
        "a\\",
        "me@example.com",
        "a\r> b\u2028# c\x85",
        "{{ 1 }}",
        "a\n===",
        "~~a~~",
    ),
]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    import datasets

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("datasets.config.HF_HUB_OFFLINE", True)
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        patch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path_factory.mktemp("datasets"))
        yield datasets


def test_datasets_gets_the_splits_and_the_types_from_the_card(datasets, caplog):
    splits = {"val": ROWS, "holdout": ROWS[:2], "dev_2": ROWS[:1]}
    folder = latentry.save(splits=splits, name="pets", schema=SCHEMA).export(
        "out", class_names=True
    )
    for file in folder.glob("*.parquet"):  # so that only the card has the class names
        pq.write_table(pq.read_table(file).replace_schema_metadata(), file)
    loaded = datasets.load_dataset("out")
    assert "Ignoring" not in caplog.text
    assert loaded.num_rows == {"val": 3, "holdout": 2, "dev_2": 1}
    val, labels = loaded["val"], datasets.ClassLabel(names=list(PETS.names))
    assert val.features["label"] == val.features["guess"] == val.features["tags"].feature == labels
    assert val.data.schema.types == pq.read_schema("out/val.parquet").types
    assert val.to_list() == pq.read_table("out/val.parquet").to_pylist()
    assert (val[0]["label"], val[0]["box"], val[1]["raw"]) == (-1, None, b"\0")
    card = DatasetCard.load("out/README.md")
    assert card.data.dataset_info["features"][1]["dtype"]["class_label"]["names"]["1"] == "08"
    assert '"08"' in Path("out/README.md").read_text()  # a number in YAML 1.2, unless quoted
    assert (card.data.size_categories, card.data.license) == (["n<1K"], None)


def test_datasets_does_not_take_another_export_from_its_cache(datasets):
    train = latentry.save({"x": np.float32([1, 2])}, name="rows")["train"]
    for n in (0, 1):
        folder = train[n : n + 1].export(f"{n}/out")
        assert datasets.load_dataset(str(folder))["train"][0] == {"x": n + 1}


@settings(max_examples=15 * SCALE)
@given(schemas, st.integers(0, 2**16))
@pytest.mark.extended
def test_the_card_of_any_schema_has_the_types_of_its_files(datasets, schema, seed):
    with tempfile.TemporaryDirectory() as store:
        folder = saved(schema, seed, store)[1].export(f"{store}/out")
        loaded = datasets.load_dataset(str(folder))["train"]
        table = pq.read_table(folder / "train.parquet")
        assert loaded.data.schema.types == table.schema.types
        assert repr(loaded.data.to_pylist()) == repr(table.to_pylist())


@pytest.mark.parametrize("format_name", ["parquet", "npy", "safetensors", "hdf5"])
def test_the_snippet_runs_and_datasets_loads_only_parquet(datasets, format_name):
    odd = 'it\'s "x"\n```'
    columns = {"id": ["a", "b"], odd: np.float32([[1], [2]]), "raw": [b"", b"1"]}
    folder = latentry.save(splits={"val": columns}, name="rows").export("out", format_name)
    names = run_snippet(folder)
    data = names["data"]["val"] if format_name == "parquet" else names["data"]
    assert np.ravel(data[odd][:]).tolist() == [1, 2]
    if format_name != "parquet":
        assert names["table"]["raw"].to_pylist() == [b"", b"1"]
        with pytest.raises(FileNotFoundError, match="data files"):
            datasets.load_dataset("out")


def test_the_card_names_what_made_each_release_of_a_join(tmp_path):
    photo_folder()
    first = encode(description="Our pets.", notes="First try.")[0]
    second = encode(name="small", size=8)[0]
    text = (first["val"].join(second["val"]).export("out") / "README.md").read_text()
    for latents in (first, second):
        assert f"{latents.name}@1.0.0" in text
        assert latents.lineage.checkpoint.digest in text
    for fact in ("Our pets.", "First try.", "py:", "[16, 16]", "[8, 8]", "1 `dog`"):
        assert fact in text
    assert tmp_path.name not in text

    fields = json.loads(Path("out/_lineage.json").read_text())
    lineage = fields["releases"][0]["lineage"]
    from_hub = lineage["checkpoint"] | {"origin": "hf:me/clip", "commit": "c0ffee"}
    lineage["text"] = lineage | {"checkpoint": from_hub, "column": "caption", "max_length": 8}
    text = dataset_card(ExportManifest.model_validate(fields), Path("out"))
    assert "from `hf:me/clip` at commit `c0ffee`, with digest" in text


def test_users_text_stays_text():
    def card(name, texts):
        schema = {"label": ClassLabel(names=texts), "x": dict.fromkeys(names(texts), Text())}
        row = {"label": 0, "x": dict.fromkeys(names(texts), "")}
        prose = "\n".join(texts)
        latents = latentry.save([row], name=name, schema=schema, description=prose, notes=prose)
        card = DatasetCard.load(latents.export(name) / "README.md")
        return card.data.to_dict(), MarkdownIt().enable(["table", "strikethrough"]).parse(card.text)

    def names(texts):
        return [text.replace("/", "") for text in texts]

    def structure(tokens):
        return [t.type for t in tokens if t.type != "inline" and t.tag != "p"]

    plain_data, plain = card("plain", [f"word{n}" for n in range(len(MARKUP))])
    data, tokens = card("marked", MARKUP)
    assert data.keys() == plain_data.keys()
    label = data["dataset_info"]["features"][0]["dtype"]["class_label"]
    assert list(label["names"].values()) == MARKUP
    assert structure(tokens) == structure(plain)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "code_inline", "softbreak"}
    # Renderers make links of bare addresses, and formulas of dollars, except in code.
    assert not [c for c in inline if c.type == "text" and re.search(r"example|\$", c.content)]
    assert {"`", "``a` *b*", "&lt;", "a\\"} <= {
        c.content for c in inline if c.type == "code_inline"
    }


def test_sql_can_select_by_class_name(cli):
    latentry.save(ROWS, name="pets", schema=SCHEMA)
    cli("export", "pets", "out", "--class-names")
    rows = duckdb.sql("SELECT label, label_name, guess_name, tags_name FROM 'out/train.parquet'")
    assert rows.fetchall() == [
        (-1, None, "cat", []),
        (0, "cat", None, ["no"]),
        (1, "08", "no", ["no", None]),
    ]
    assert pq.read_schema("out/train.parquet").names[1:3] == ["label", "label_name"]
    assert "label_name" in json.loads(Path("out/_lineage.json").read_text())["files"]["train"]


def test_class_names_that_cannot_be_written_are_refused():
    schema = {"label": PETS, "Label_Name": Text()}  # SQL ignores case
    train = latentry.save([{"label": 0, "Label_Name": ""}], name="pets", schema=schema)["train"]
    for word, split, format_name in [
        ("already", train, "parquet"),
        ("Parquet", train.select("label"), "npy"),
        ("no class", train.select("Label_Name"), "parquet"),
    ]:
        with pytest.raises(latentry.SpecError, match=word):
            split.export("out", format_name, class_names=True)
    assert not Path("out").exists()
