"""Everything that depends on what defines a latent follows from `LatentKey`."""

import pytest

import latentry
from latentry.schemas import Lineage
from latentry.schemas.latent_key import LatentKey
from latentry.schemas.project import LatentsSpec
from support import ROOT


class LaterSpec(LatentsSpec):
    crops: int = 0


class LaterKey(LatentKey):
    crops: int = 0


@pytest.fixture
def released():
    return latentry.load("photos", store=ROOT / "tests/format_1/store")


def test_the_digest_is_the_one_that_was_released(released):
    assert released.lineage.key.digest == released._metadata.fingerprint.key


def test_a_new_field_counts_everywhere_but_only_once_it_is_set(released):
    old = released.lineage.key
    given = {"images": "a", "encoder": "b", "output": old.output, "dtype": old.dtype}
    unset, changed = LaterSpec(**given), LaterSpec(**given, crops=2)
    assert LaterKey.of(unset, old.checkpoint, ()).digest == old.digest

    key = LaterKey.of(changed, old.checkpoint, ())
    assert key.digest != old.digest
    assert key.settings == old.settings | {"crops": 2}
    stored = Lineage.model_validate_json(Lineage(**dict(key)).model_dump_json())
    assert LaterKey.model_validate(dict(stored)) == key
