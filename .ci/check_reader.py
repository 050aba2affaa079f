"""Check the reader-only install that runs this: its size, and that it reads a real release."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import latentry

LIMIT_MB = 400

files = (file for file in Path(sys.prefix).rglob("*") if not file.is_symlink())
megabytes = sum(file.stat().st_blocks * 512 for file in files) / 1e6
print(f"The reader-only environment takes {megabytes:.0f} MB.")
assert megabytes < LIMIT_MB
assert not any(map(find_spec, ["dagster", "tensorflow", "keras", "torch"]))
assert Path(latentry.__file__).is_relative_to(sys.prefix)

with TemporaryDirectory() as folder:
    store = shutil.copytree(
        Path(__file__).parent.parent / "tests/format_1/store", f"{folder}/store"
    )

    def run(*arguments: str, code: int = 0) -> str:
        command = [sys.executable, "-I", "-m", "latentry", *arguments, "--store", store]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    latents = latentry.load("photos", store=store)
    train = latents["train"]
    assert sum(len(batch["latent"]) for batch in train.batches(3, shuffle=True)) == len(train) > 0
    assert "is intact" in run("verify", "photos")
    for name in ("parquet", "npy", "safetensors", "hdf5"):
        assert "Exported" in run("export", "photos", name, "--format", name)
    derived = latentry.save(train[:2], name="few", store=store, quiet=True)
    assert derived.lineage.checkpoint == latents.lineage.checkpoint
    assert "derived from" in run("show", "few")
    assert "SCORE" in run("search", "photos", "--id", train[0]["id"])
    assert "few@1.0.0" in run("diff", "photos", "few")
    assert "reader-only install" in run("demo", code=2)
    assert "./reader[s3]" in run("show", "s3://bucket/photos/1.0.0", code=2)
    assert "./reader[hf]" in run("show", "hf://datasets/owner/photos", code=2)

    shard = next(Path(latents.path).glob("*.tfrecord-*"))
    shard.write_bytes(shard.read_bytes()[::-1])
    assert shard.name in run("verify", "photos", code=1)
