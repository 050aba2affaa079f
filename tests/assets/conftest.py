from contextlib import nullcontext

import dagster as dg
import pytest

from latentry.api import job as jobs
from three_sets import write_three_sets


@pytest.fixture
def instance(monkeypatch):
    """A project of three sets, and one history for the CLI's runs and the UI's."""
    write_three_sets()
    with dg.DagsterInstance.ephemeral() as history:
        monkeypatch.setattr(jobs, "open_instance", lambda *_: nullcontext(history))
        yield history
