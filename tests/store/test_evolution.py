"""Stored documents from earlier and later versions of Latentry."""

import json
import shutil
import time
from pathlib import Path

import pytest

import latentry
from latentry.schemas import Checkpoint, Report, formats
from latentry.sources import image_files
from latentry.sources.formats.zip import Zip
from latentry.support.digests import digest_values
from support import ROOT, encode, indexed, photo_folder, put

RELEASE = Path("store/releases/photos/1.0.0")
CHECKPOINT = Path("store/checkpoints/mae/1.0.0/checkpoint.json")


@pytest.fixture
def _stored():
    shutil.copytree(ROOT / "tests/format_1", ".", dirs_exist_ok=True)


def edit(file, change):
    fields = json.loads(Path(file).read_text())
    checksum = fields.pop("checksum", None)
    change(fields)
    fields |= {"checksum": digest_values(fields)} if checksum else {}
    Path(file).write_text(json.dumps(fields))


@pytest.mark.usefixtures("_stored")
def test_readers_ignore_fields_kinds_and_findings_that_they_do_not_know(cli):
    def later_release(fields):
        fields["licence"] = fields["shards"][0]["owner"] = "later"
        lineage = fields["lineage"]
        lineage |= {"precision": "int8", "runtime": "later"}
        lineage["checkpoint"] |= {"kind": "later", "format_version": 9, "device": "later"}
        lineage["recipe"]["sharpen"] = 2

    def later_report(fields):
        fields["settings"] |= {"warn": {"blur": 1}, "index": "later"}
        finding = {"name": "blur", "value": 2, "threshold": 1, "summary": "Two.", "unit": "px"}
        fields["findings"] += [finding | {"status": "warn"}, finding | {"status": "skipped"}]

    edit(RELEASE / "metadata.json", later_release)
    edit(RELEASE / "report.json", later_report)
    assert len(list(latentry.load("photos", checkpoint="mae@1.0.0")["val"])) == 2
    assert "precision int8" in cli("show", "photos").out
    assert "Sharpen changed" in cli("diff", "again", "photos").out
    assert "blur: Two." in cli("report", "photos").out
    assert Report.model_validate_json((RELEASE / "report.json").read_bytes()).verdict == "warn"


@pytest.mark.usefixtures("_stored")
def test_what_would_change_the_result_is_never_ignored(cli):
    edit(CHECKPOINT, lambda fields: fields["recipe"].update(sharpen=2))
    put("photos/train/cat/new.png", 50)
    assert "cannot apply: sharpen. Upgrade" in cli("run", "photos", code=1).err

    edit("store/specs/again.json", lambda spec: spec["images"]["again_images"].update(later=1))
    error = cli("run", "again", code=2).err
    assert "newer Latentry" in error
    assert "images.again_images.later" in error

    edit(RELEASE / "metadata.json", lambda fields: fields["record_schema"].update(packing="bits"))
    with pytest.raises(latentry.DamagedError, match="packing"):
        latentry.load("photos")


@pytest.mark.usefixtures("_stored")
def test_each_kind_of_document_migrates_on_its_own(monkeypatch):
    def shout(fields):
        return {**fields, "notes": f"{fields['notes']}!"}

    def rename(table):
        return table.set_column(0, "id", [[f"{id_}!" for id_ in table["id"].to_pylist()]])

    notes = latentry.load("photos").lineage.checkpoint.notes
    monkeypatch.setitem(formats.MIGRATIONS, "checkpoint", [shout, shout])
    monkeypatch.setitem(formats.MIGRATIONS, "release_index", [rename])
    latents = latentry.load("photos", checkpoint="mae@1.0.0")
    checkpoint = latents.lineage.checkpoint
    assert (checkpoint.notes, checkpoint.format_version) == (f"{notes}!!", 3)
    assert Checkpoint.model_validate_json(checkpoint.model_dump_json()) == checkpoint  # only once
    assert latents["val"].get("val/dog/5.png!")["age"] == 5
    saved = latentry.save([1], name="a")
    assert json.loads((saved.path / "metadata.json").read_text())["format_version"] == 2

    edit(CHECKPOINT, lambda fields: fields.update(format_version=4))
    with pytest.raises(latentry.LatentryError, match=r"version 4.*reads \(3\)"):
        latentry.load("photos", checkpoint="mae@1.0.0")


def test_the_store_holds_only_the_keys_that_the_user_set():
    photo_folder(count=2)
    encode(max_rejected=0.5, notes="For this run.")
    source = {"path": str(Path("photos").absolute()), "max_rejected": 0.5}
    spec = json.loads(Path(".latentry/specs/photos.json").read_text())
    assert spec["images"] == {"photos_images": source | {"path": "../photos"}}
    assert spec["latents"] == {"photos": {"images": "photos_images", "encoder": "photos_encoder"}}
    manifest = json.loads(Path(".latentry/outputs/photos_images/raw_images.json").read_text())
    assert manifest["source"] == source


def test_a_new_revision_scans_unchanged_files_again(monkeypatch):
    photo_folder(count=2)
    shutil.make_archive("all", "zip", "photos")
    time.sleep(0.05)  # beyond the tick of the file system's clock, so that scans are cached

    def digests():
        return [set(indexed(path)[2]["image"].to_pylist()) for path in ("photos", "all.zip")]

    before = digests()
    monkeypatch.setattr(image_files, "_digest", lambda *_: "fixed")
    monkeypatch.setattr(Zip, "_image_row", lambda _, member: (*member, "fixed"))
    assert digests() == before
    monkeypatch.setattr(image_files, "REVISION", image_files.REVISION + 1)
    monkeypatch.setattr(Zip, "revision", Zip.revision + 1)
    assert digests() == [{"fixed"}] * 2
