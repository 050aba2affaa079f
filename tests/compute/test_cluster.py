"""A real Dask scheduler and worker processes, some of which die."""

import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import latentry
from latentry.compute import worker
from support import (
    ROOT,
    assert_same,
    background,
    free_port,
    is_listening,
    numpy_project,
    photo_folder,
    python,
    wait_for,
)

# Logs each process that loads it and each real batch, and waits or dies where a file says so.
HOOKS = """
import os, pathlib, time
open("loads", "a").write(f"{os.getpid()}\\n")
plain = encode
def encode(images):
    if len(images) > 3 and "IS_WORKER" in os.environ:
        open("batches", "a").write(f"{os.getpid()}\\n")
        while len(pathlib.Path("batches").read_text().split()) > 2 and os.path.exists("hold"):
            time.sleep(0.01)
        if os.path.exists("poison"):
            os._exit(1)
    return plain(images) * float(os.environ.get("IS_WORKER", 1))
"""


def lines(name):
    return Path(name).read_text().split() if Path(name).exists() else []


class Dask(ExitStack):
    def start_scheduler(self):
        self.address = f"tcp://127.0.0.1:{(port := free_port())}"
        local = (
            "--host",
            "127.0.0.1",
            "--port",
            port,
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        )
        self.scheduler = self.start("dask", "scheduler", *local)
        wait_for(lambda: is_listening(port))

    def start_worker(self, *options, factor=1):
        local = (
            "--host",
            "127.0.0.1",
            "--nthreads",
            1,
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        )
        return self.start("dask", "worker", self.address, *local, *options, IS_WORKER=str(factor))

    def start_run(self):
        return self.start("latentry", "run", "--json", "--scheduler", self.address)

    def start(self, *command, **variables):
        with Path(f"{command[0]}.log").open("a") as log:
            options = {"stdout": subprocess.PIPE, "stderr": log, "env": os.environ | variables}
            return self.enter_context(background("-m", *command, **options))


@pytest.fixture
def dask():
    photo_folder(count=48)
    numpy_project()
    with Path("model.py").open("a") as module:
        module.write(HOOKS)
    with Dask() as cluster:
        cluster.start_scheduler()
        yield cluster


def assert_as_in_process(cli):
    cli("run", "--store", "alone")
    assert_same(latentry.load("photos"), latentry.load("photos", store="alone"))


@pytest.mark.extended
def test_waiting_then_a_worker_killed_and_another_joining(dask, cli):
    Path("hold").touch()
    run = dask.start_run()
    wait_for(lambda: "Waiting" in Path("latentry.log").read_text())
    first = dask.start_worker("--no-nanny")
    wait_for(lambda: len(lines("batches")) == 3)
    first.send_signal(signal.SIGKILL)
    Path("hold").unlink()
    second = dask.start_worker("--no-nanny")
    assert json.loads(run.communicate(timeout=120)[0])["encoded"] == 48
    assert lines("batches").count(str(second.pid)) > 1
    assert lines("loads").count(str(second.pid)) == 1
    assert_as_in_process(cli)


@pytest.mark.extended
def test_with_the_scheduler_gone_the_run_fails_and_the_next_resumes(dask, cli):
    Path("hold").touch()
    dask.start_worker("--no-nanny")
    run = dask.start_run()
    wait_for(lambda: len(lines("batches")) == 3)
    dask.scheduler.kill()
    assert run.wait(120) == 1
    assert f"{dask.address} is gone" in (log := Path("latentry.log").read_text())
    assert "Traceback" not in log
    assert cli("run", "--json").json["encoded"] == 48 - 2 * 8
    assert_as_in_process(cli)


@pytest.mark.extended
def test_a_task_that_always_kills_its_worker_names_its_images(dask, cli):
    Path("poison").touch()
    dask.start_worker()
    error = cli("run", "--scheduler", dask.address, code=1).err
    assert "killed every worker" in error
    assert error.count(".png") == 8


def test_a_task_of_another_version_is_refused_before_it_is_unpickled():
    with pytest.raises(latentry.LatentryError, match="same version"):
        worker.run_call("9.9.9", b"not a pickle", b"nor this")


@pytest.mark.extended
def test_unfit_workers_are_refused(dask, cli, monkeypatch):
    dask.start_worker("--no-nanny", factor=2)
    assert "probe batch" in cli("run", "--scheduler", dask.address, code=1).err
    monkeypatch.setattr("latentry.compute.cluster.package_version", lambda: "9.9.9")
    assert (
        f"it has Latentry {worker.package_version()}"
        in cli("run", "--scheduler", dask.address, code=1).err
    )
    assert not Path(".latentry/releases").exists()


@pytest.mark.extended
def test_one_local_worker_without_kept_tensors(cli):
    photo_folder()
    Path("photos/train/cat/bad.png").write_text("junk")
    numpy_project(images={"path": "photos", "max_rejected": 0.1})
    cli("run", "--store", "kept")
    numpy_project(
        images={"path": "photos", "max_rejected": 0.1, "keep_tensors": False},
        extra={"compute": {"workers": 1}},
    )
    assert cli("run", "--json").json["rejected"] == 1
    assert not list(Path(".latentry").rglob("*.h5"))
    ours, kept = latentry.load("photos"), latentry.load("photos", store="kept")
    assert_same(ours, kept)
    volatile = {"dagster_run": True, "checkpoint": {"created"}}
    assert ours.lineage.model_dump(exclude=volatile) == kept.lineage.model_dump(exclude=volatile)


def test_workers_take_a_gpu_each(tmp_path):
    code = "import os, sys; from latentry.compute.worker import take_gpu; take_gpu(); "
    code += "print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); sys.stdin.read()"
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "4,7", "TMPDIR": str(tmp_path)}
    with background("-c", code, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"4\n"
        assert python("-c", code, env=env, input="").out == "7\n"


ON_TWO_GPUS = """
import os, latentry
from model import encode
if __name__ == "__main__":
    latentry.encode("photos", name="a", encoder=encode, size=16, workers=2, batch_size=12)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,7"
else:  # where torch.cuda.is_available() would fix the list
    print(os.environ["CUDA_VISIBLE_DEVICES"], file=open("gpus", "a"))
"""
LOGGING = """
import multiprocessing
plain = encode
def encode(images):
    role = "worker" if multiprocessing.parent_process() else "coordinator"
    print(f"{role}:{len(images)}", file=open("batches", "a"))
    return plain(images)
"""


@pytest.mark.extended
def test_local_workers_start_on_a_gpu_each_and_fill_and_check_the_batches(tmp_path):
    photo_folder(count=36)
    numpy_project()
    Path("latentry.yaml").unlink()
    Path("model.py").write_text(Path("model.py").read_text() + LOGGING)
    Path("script.py").write_text(ON_TWO_GPUS)
    python("script.py", env=os.environ | {"CUDA_VISIBLE_DEVICES": "4,7", "TMPDIR": str(tmp_path)})
    assert sorted(lines("gpus")) == ["4", "7"]
    assert lines("batches").count("worker:12") == 3
    assert "worker:3" in lines("batches")  # validation's batch size
    assert "coordinator:3" not in lines("batches")


@pytest.mark.extended
def test_the_documented_worker_gets_the_machines_memory_and_cores(dask, cli):
    import distributed

    from latentry.support.threads import cores

    def limits(dask_worker):
        import threadpoolctl

        pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        return dask_worker.memory_manager.memory_limit, pools, os.environ["OMP_NUM_THREADS"]

    manual = (ROOT / "docs/reference/deployment.md").read_text().replace("\\\n", "")
    flags = re.search(r"dask worker tcp://\S+ (.*) &", manual)[1].split()
    dask.start("dask", "worker", dask.address, *flags)
    cli("run", "--scheduler", dask.address)
    with distributed.Client(dask.address) as client:
        [found] = client.run(limits).values()
    assert found == (distributed.system.MEMORY_LIMIT, {cores()}, str(cores()))
