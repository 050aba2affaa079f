"""A new kind of encoder takes one class and one registration."""

from unittest.mock import patch

import numpy as np
import pytest

import latentry
from latentry.encoders.backends import BACKENDS, register
from latentry.encoders.batching import LoadedModel
from latentry.encoders.file_backend import FileBackend
from latentry.schemas.project import ENCODER_SPECS, FileSpec
from support import by_id, encode, photo_folder, picture, put, write_project


class ProjectionSpec(FileSpec):
    gain: float = 1.0


class Projection(FileBackend):
    """Multiplies the mean colour by a matrix."""

    kind = "projection"
    usage = "a .matrix file"
    suffixes = (".matrix",)
    libraries = ("safetensors",)
    spec = ProjectionSpec

    def load(self, checkpoint, folder, options):
        matrix = np.loadtxt(folder / "model.matrix") * checkpoint.settings["gain"]
        return LoadedModel(lambda images: images.mean((1, 2)) @ matrix)


@pytest.fixture(autouse=True)
def ids():
    np.savetxt("a.matrix", np.eye(3) * 2)
    with patch.dict(BACKENDS), patch.dict(ENCODER_SPECS):
        register(Projection())
        yield photo_folder(count=4)


def test_from_python_and_from_its_stored_spec(cli, ids):
    latents, _ = encode(encoder="a.matrix")
    np.testing.assert_allclose(by_id(latents)[ids[1]], np.mean(picture(1), (0, 1)) * 2, rtol=1e-5)
    assert latents.lineage.checkpoint.kind == "projection"
    assert "safetensors" in latents.lineage.libraries
    np.savetxt("a.matrix", np.eye(3))
    assert cli("run", "--json").json["version"] == "2.0.0"
    with pytest.raises(latentry.SpecError, match=r"not a supported encoder.*a \.matrix file"):
        encode(encoder="a.txt")


def test_from_a_project_file_and_for_readers_without_it(cli):
    write_project({"kind": "projection", "path": "a.matrix", "preprocess": {"size": 8}})
    assert cli("run", "--dry-run", "--json").json["reasons"][0] == "enc@1.0.0 would be imported."
    assert cli("run", "--json").json["encoded"] == 4

    del BACKENDS["projection"], ENCODER_SPECS["projection"]
    assert len(by_id(latentry.load("photos", checkpoint="enc@1.0.0"))) == 4
    assert "enc@1.0.0" in cli("show", "photos").out
    assert "Unknown kind 'projection'" in cli("run", code=2).err
    write_project({"kind": "checkpoint", "ref": "enc@1.0.0"})
    assert "kind 'projection'. Upgrade" in cli("run", code=1).err


def test_its_own_key_reaches_the_model_and_the_digest(cli, ids):
    for version, gain in (("1.0.0", 3), ("2.0.0", 5)):
        write_project({"kind": "projection", "path": "a.matrix", "gain": gain})
        assert cli("run", "--json").json["version"] == version
        expected = np.mean(picture(1), (0, 1)) * 2 * gain
        np.testing.assert_allclose(by_id(latentry.load("photos"))[ids[1]], expected, rtol=2e-2)


def test_a_new_revision_describes_the_same_files_again(monkeypatch):
    encode(encoder="a.matrix")
    original = Projection.describe

    def fixed(self, *arguments):
        found = original(self, *arguments)
        return found.model_copy(update={"recipe": found.recipe.model_copy(update={"fit": "pad"})})

    monkeypatch.setattr(Projection, "describe", fixed)
    put("photos/train/cat/new.png", 50)
    assert encode(encoder="a.matrix")[0].lineage.recipe.fit == "crop"  # from the cache
    monkeypatch.setattr(Projection, "revision", Projection.revision + 1)
    assert encode(encoder="a.matrix")[0].lineage.recipe.fit == "pad"
