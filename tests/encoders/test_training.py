import numpy as np
import pytest

import latentry
from support import assert_same, by_id, photo_folder

OPTIONS = {
    "encoder": "mae",
    "size": 8,
    "patch": 4,
    "width": 8,
    "depth": 1,
    "steps": 12,
    "normalize_targets": True,
}


@pytest.mark.extended
@pytest.mark.weekly
def test_resuming_and_starting_from_a_parent(monkeypatch, capfd):
    from latentry.encoders.mae import trainer as training

    photo_folder()
    whole = latentry.encode("photos", name="a", store="whole", **OPTIONS)

    batch = training.training_batch

    def dying(*arguments):
        if arguments[-1] == 8:
            raise KeyboardInterrupt
        return batch(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(training, "SAVE_EVERY_SECONDS", 0)
        patch.setattr(training, "training_batch", dying)
        with pytest.raises(KeyboardInterrupt):
            latentry.encode("photos", name="a", **OPTIONS)
    resumed = latentry.encode("photos", name="a", **OPTIONS)
    assert "Resuming training after 8 steps" in capfd.readouterr().err
    assert_same(whole, resumed)  # which needs the optimiser's moments and step count too

    still = {"steps": 1, "learning_rate": 1e-9, "precision": "mixed_bfloat16"}
    still |= {"train_precision": "mixed_bfloat16"}
    child = latentry.encode("photos", name="b", encoder="mae", parent="a_encoder@1.0.0", **still)
    assert child.lineage.checkpoint.parent == resumed.lineage.checkpoint
    assert child.lineage.precision == "mixed_bfloat16"
    assert child.lineage.checkpoint.training.settings.precision == "mixed_bfloat16"
    for id_, latent in by_id(child).items():
        assert 0 < np.abs(latent - by_id(resumed)[id_]).max() < 0.1


@pytest.mark.extended
def test_training_and_encoding_have_their_own_batch_size_and_precision(cli):
    photo_folder()
    tiny = ("--encoder", "mae", "--size", 8, "--patch", 4, "--width", 8, "--depth", 1, "--steps", 2)
    training = ("--train-batch-size", 3, "--train-precision", "tf32", "--channels", "bgr")
    encoding = ("--batch-size", 5, "--precision", "mixed_bfloat16")
    assert "Training on" in cli("encode", "photos", "--name", "a", *tiny, *training, *encoding).err
    lineage = latentry.load("a").lineage
    settings = lineage.checkpoint.training.settings
    assert (settings.batch_size, settings.precision) == (3, "tf32")
    assert lineage.precision == "mixed_bfloat16"
