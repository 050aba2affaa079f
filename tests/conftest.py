import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import absl.logging
import pytest
from hypothesis import HealthCheck, settings

# Set before any library is imported, and inherited by every process that a test starts.
os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    DAGSTER_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    ORT_DISABLE_TELEMETRY="1",
    OMP_WAIT_POLICY="passive",  # idle threads would spin on the cores of the other tests
    OPENBLAS_THREAD_TIMEOUT="4",
    MKL_CBWR="AUTO,STRICT",  # PyTorch then rounds alike on a worker, which has fewer threads
    TF_CPP_MIN_LOG_LEVEL="3",
)
for variable in ("LATENTRY_STORE", "LATENTRY_PROJECT", "LATENTRY_HISTORY", "DAGSTER_HOME"):
    os.environ.pop(variable, None)

gc.set_threshold(100_000)  # a full collection is slow once TensorFlow and Dagster are loaded

# Dagster closes all log handlers, and absl's would take pytest's captured stream with it.
absl.logging.get_absl_handler().python_handler.stream = sys.__stderr__

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    """So that the default store, .latentry, is the test's own."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _own_frameworks():
    """Once OpenVINO is installed it runs every model that converts, so hide it."""
    with mock.patch("latentry.encoders.runtimes.installed_version", return_value=None):
        yield


@pytest.fixture(autouse=True, scope="session")
def _warm_helpers():
    """Or every run would start its own processes to decode in."""
    from latentry.support.helpers import keeping_helpers

    with keeping_helpers():
        yield


@pytest.fixture
def decoding_here(monkeypatch):
    """For a test that patches the decoder, which a helper process would not see."""
    monkeypatch.setattr("latentry.images.isolation.in_helper", lambda run, *given: run(*given))


@pytest.fixture
def openvino(monkeypatch):
    from latentry.encoders.openvino.conversions import installed_version

    if not installed_version():
        pytest.skip("needs the openvino extra")
    monkeypatch.setattr("latentry.encoders.runtimes.installed_version", installed_version)


@pytest.fixture(params=["native", pytest.param("openvino", marks=pytest.mark.extended)])
def runtime(request):
    if request.param == "openvino":
        request.getfixturevalue("openvino")
    return request.param


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("LATENTRY_TEST_DATA")):
        pytest.skip("LATENTRY_TEST_DATA is not set; see docs/development.md")
    return Path(folder)


@pytest.fixture(scope="session")
def tfds():
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    return tensorflow_datasets


@pytest.fixture
def cli(capfd, monkeypatch, request):
    """Runs the command line in this process, which spares importing everything again.

    `run` calls the stages directly, in a tenth of the time, unless the test is marked `job`.
    """
    from latentry.api.run import run_set
    from latentry.cli import main
    from support import Result

    monkeypatch.setattr(gc, "set_threshold", lambda _: None)
    if not request.node.get_closest_marker("job"):
        monkeypatch.setattr("latentry.api.job.run_job", run_set)

    def run(*arguments, code=0):
        capfd.readouterr()
        monkeypatch.setattr("sys.argv", ["latentry", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        result = Result(*capfd.readouterr())
        assert (stopped.value.code or 0) == code, result.err
        return result

    return run


@pytest.fixture
def hub(monkeypatch):
    """Points the hub's client at the folder hub, and at a port of this machine or at none."""
    from huggingface_hub import constants

    from support import free_port

    def serve_from(port):
        endpoint = f"http://127.0.0.1:{port or free_port()}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", not port)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", os.path.abspath("hub"))
    serve_from(None)
    return serve_from


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """An S3 server: moto, or the one at LATENTRY_TEST_S3."""
    import s3fs

    from latentry.store.fs import remote
    from support import ROOT, SECRET, background, free_port, is_listening, wait_for

    port = int(os.environ.get("LATENTRY_TEST_S3") or free_port())
    server = ("-c", "") if is_listening(port) else (ROOT / "tests/s3_server.py", port)
    with pytest.MonkeyPatch.context() as patch, background(*server, stderr=subprocess.DEVNULL):
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_MAX_ATTEMPTS", "1")  # so that the retries under test are ours
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        wait_for(lambda: is_listening(port))
        # Another module's tests may have left a client for their own server.
        remote._filesystem.cache_clear()
        s3fs.S3FileSystem.clear_instance_cache()
        yield


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.weekly)])
def new_store(request):
    """Makes empty stores, on the disk and then in buckets."""
    from support import bucket

    if request.param == "disk":
        return lambda: tempfile.mkdtemp(dir=os.getcwd())
    request.getfixturevalue("s3")
    return lambda: bucket().url


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="needs the torch extra")


@pytest.fixture(scope="session")
def transformers(torch):
    return pytest.importorskip("transformers", reason="needs the torch extra")


def pytest_collection_modifyitems(items):
    """Each worker would train its own `built`. Idle ones steal only from the end of a queue."""
    items.sort(key=lambda item: "built" not in item.fixturenames)
