"""Tables joined to images."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import latentry
from latentry import SpecError
from support import by_id, columns, encode, indexed, placed, put, warned, write_tree

CSV = "file,price,note\npets/007.png,1.5,Café\npets/b.png,0.1234567890123,\n"
EXPECTED = {
    "pets/007.png": {"price": 1.5, "note": "Café"},
    "pets/b.png": {"price": 0.1234567890123, "note": None},
    "pets/c.png": {"price": None, "note": None},
}
FOX = "лиса"
JSONL = """\
{"file_name": "pets/007.png", "boxes": [[1, 2], []]}
{"file_name": "pets/b.png", "boxes": []}
"""


@pytest.fixture(autouse=True)
def _images():
    for seed, id_ in enumerate(EXPECTED):
        put(f"photos/{id_}", seed)


def joined(path="photos", **options):
    return columns(path, **options)


@pytest.mark.parametrize(
    "data",
    [
        CSV.encode("utf-8-sig"),
        CSV.replace(",", "\t").encode("utf-16"),
        CSV.replace(",", ";").replace("1.5", "1,5").replace("0.1", "0,1").encode(),
        CSV.replace("pets/", "C:\\Users\\photos\\pets\\").encode(),
        CSV.replace("pets/", "").encode(),
        CSV.replace("pets/", "").replace(".png", "").encode(),
        ("My pets\n\n" + CSV.replace("\n", "\r\n,,\r\n")).encode(),
    ],
)
def test_tables_as_people_save_them(data):
    Path("photos/metadata.csv").write_bytes(data)
    assert joined() == EXPECTED


def test_orphans_are_counted_and_named():
    Path("table.csv").write_text(CSV.replace("\n", "\npets/gone.png,9,x\n", 1))
    assert joined(metadata="table.csv") == EXPECTED
    assert indexed("photos", metadata="table.csv")[1].warnings == (
        "table.csv: 2 matched. 1 row without an image: pets/gone.png. 1 image without a row: "
        "pets/c.png.",
    )


@pytest.mark.parametrize("place", ["photos/metadata.jsonl", "metadata.jsonl"])
def test_a_table_inside_or_beside_a_zip(place):
    Path(place).write_text(JSONL)
    boxes = by_id(encode(shutil.make_archive("all", "zip", "photos"))[0], "boxes")
    assert [each.tolist() for each in boxes["pets/007.png"]] == [[1, 2], []]
    assert (boxes["pets/b.png"], boxes["pets/c.png"]) == ([], None)


def test_label_and_split_columns_and_a_change_that_encodes_nothing():
    columns = {"path": list(EXPECTED), "kind": ["b", "a", "b"], "is_valid": [False, True, False]}
    options = {"metadata": "t.parquet", "label_column": "kind", "split_column": "is_valid"}
    pq.write_table(pa.table({**columns, "age": pa.array([1, 2, 3], pa.uint8())}), "t.parquet")
    latents, _ = encode(**options)
    [row] = latents["val"]
    assert (row["id"], row["label"], row["age"], row["age"].dtype) == ("pets/b.png", 0, 2, "uint8")
    pq.write_table(pa.table({**columns, "age": pa.array([1, 5, 3], pa.uint8())}), "t.parquet")
    latents, counts = encode(**options)
    assert (latents.version, counts.encoded, latents["val"][0]["age"]) == ("1.0.1", 0, 5)
    assert "1 image with changed metadata" in latents.release_notes["1.0.1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,x\nb.png,1\nb.png,2\n", "duplicate key: b.png"),
        ("file,x\nc.png,1\n", "c.png is ambiguous"),
        ("file,latent\nb.png,1\n", "latent would hide.*--rename"),
        ("file,label\nb.png,1\n", "--label-column label"),
        ("file,x\nnothing.png,1\n", "names any image"),
    ],
)
def test_refusals(text, message):
    put("photos/wild/c.png", 9)
    Path("photos/metadata.csv").write_text(text)
    with pytest.raises(SpecError, match=message):
        indexed("photos")


def test_noisy_imagenette(real_data):
    table = str(real_data / "noisy_imagenette.csv")
    [warning] = indexed(real_data / "imagenette", metadata=table)[1].warnings
    assert "1,500 matched. 11,894 rows without an image" in warning


def test_row_numbers_do_not_win_over_file_names():
    for number in range(3):
        put(f"numbered/{number}.png", number)
    Path("numbered/metadata.csv").write_text(",photo,x\n0,2.png,a\n1,0.png,b\n2,gone.png,c\n")
    assert {id_: row["x"] for id_, row in joined("numbered").items()} == {
        "0.png": "b",
        "1.png": None,
        "2.png": "a",
    }
    Path("numbered/metadata.csv").write_text("rank,file\n0,2.png\n1,0.png\n2,gone.png\n")
    with pytest.raises(SpecError, match="rank and file each match"):
        indexed("numbered")


def test_keys_may_start_above_the_source_but_never_in_another_class_or_split():
    Path("table.csv").write_text("file,x\npets/b.png,1\nwild/c.png,2\n")
    found = joined("photos/pets", metadata="table.csv")
    assert (found["b.png"], found["c.png"]) == ({"x": 1}, {"x": None})
    Path("table.csv").write_text("file,x\nval/b.png,1\n")
    put("train/b.png", 0)
    for source in ("photos", "train"):
        with pytest.raises(SpecError, match="names any image"):
            indexed(source, metadata="table.csv")


def test_two_tables_for_one_image():
    for folder in ("photos", "photos/pets"):
        Path(folder, "metadata.csv").write_text("file,x\nb.png,1\n")
    with pytest.raises(SpecError, match=r"both have a row for pets/b\.png"):
        indexed("photos")


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_text_that_is_not_unicode(name):
    text = "file,note\nb.png,{}\n" if name.endswith("csv") else '{{"file": "b.png", "note": "{}"}}'
    for data in (
        text.format("café ").encode().replace(b"\xa9 ", b"\xa9 \xa0"),
        text.format(FOX).encode("cp1251"),
    ):
        Path("photos", name).write_bytes(data)
        with pytest.raises(SpecError, match=f"{name} .*encoding"):
            indexed("photos")
    assert joined(encoding="cp1251")["pets/b.png"] == {"note": FOX}


def test_convert_takes_an_encoding(cli):
    Path("a.csv").write_bytes(f"note\n{FOX}\n".encode("cp1251"))
    assert "--encoding" in cli("convert", "a.csv", "--name", "a", code=2).err
    cli("convert", "a.csv", "--name", "a", "--encoding", "cp1251")
    assert latentry.load("a")["train"][0] == {"note": FOX}


def test_short_rows_and_repeated_headers_are_named():
    Path("photos/metadata.csv").write_text("file,a,b\nb.png,1,2\nc.png,1\nfile,a,b\n007.png,1,2\n")
    assert indexed("photos")[1].warnings == (
        "metadata.csv, line 3: the row has too few cells, so the rest are empty.",
        "metadata.csv, line 4: the row has the header again, so it is skipped.",
    )


def test_a_list_of_numbered_images_is_keyed_by_name_and_not_by_label():
    write_tree("d", "{0,1,2}.jpg")
    Path("list.txt").write_text("0.jpg 2\n1.jpg 0\n2.jpg 1\n")
    labels = {id_: label for id_, (_, label) in placed("d", metadata="list.txt").items()}
    assert labels == {"0.jpg": "2", "1.jpg": "0", "2.jpg": "1"}


def test_a_table_named_after_a_split_applies_to_it_where_its_keys_recur():
    write_tree("d", "{train,test}/{1,2}.png")
    Path("trainLabels.csv").write_text("id,label\n1,frog\n2,ship\n")
    found = placed("d", metadata="trainLabels.csv")
    assert (found["train/2.png"], found["test/2.png"]) == (("train", "ship"), ("test", None))


@pytest.mark.parametrize(
    ("table", "options", "warning"),
    [
        ("file,split\n1.png,train\n2.png,test", {}, "column split disagrees with the split of 1"),
        ("file,split\n1.png,train\n2.png,Training", {}, None),
        ("file,Label\n1.png,a\n2.png,b", {}, "--label-column Label"),
        ("file,Label\n1.png,a\n2.png,b", {"label_column": "Label"}, None),
    ],
)
def test_a_column_that_was_probably_meant_for_a_role_gets_a_warning(table, options, warning):
    write_tree("d", "train/{1,2}.png")
    Path("d/metadata.csv").write_text(table)
    assert warning in warned("d", **options) if warning else not warned("d", **options)


def test_the_last_metadata_flag_wins_and_the_other_table_is_named(cli):
    write_tree("d", "1.png")
    Path("d/a.csv").write_text("file,age\n1.png,1\n")
    Path("d/b.csv").write_text("file,price\n1.png,1\n")
    shown = cli("scan", "d", "--metadata", "d/a.csv", "--metadata", "d/b.csv").out
    assert "columns  price: int64\n" in shown
    assert "ignored  1 data file: a.csv" in shown


def test_a_misspelled_option_is_not_blamed_on_the_encoder():
    with pytest.raises(SpecError, match=r"There is no option metdata\. Did you mean metadata"):
        encode("photos", metdata="table.csv")


def test_a_column_of_mixed_types_is_kept_as_json():
    rows = '{"file_name": "pets/007.png", "tag": 1}\n{"file_name": "pets/b.png", "tag": ["a"]}\n'
    Path("photos/metadata.jsonl").write_text(rows)
    found = columns("photos")
    assert [found[id_]["tag"] for id_ in EXPECTED] == ["1", '["a"]', None]
    assert "mixed" in warned("photos")
