import shutil
import tomllib
import zipfile
from pathlib import Path

from support import ROOT, python

PACKAGES = {
    "latentry": "latentry",
    **{name: f"latentry/{name}" for name in ("assets", "resources", "schemas")},
}


def test_the_wheel_holds_every_source_file():
    """Three subpackages lie outside the package's folder, and data files are listed by hand."""
    junk = shutil.ignore_patterns("__pycache__")
    for folder in PACKAGES:
        shutil.copytree(ROOT / folder, Path("source", folder), symlinks=True, ignore=junk)
    expected = {
        f"{installed}/{file.relative_to(Path('source', folder)).as_posix()}"
        for folder, installed in PACKAGES.items()
        for file in Path("source", folder).rglob("*")
        if file.is_file()
    }
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    python("-c", "from setuptools import build_meta; build_meta.build_wheel('..')", cwd="source")
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("latentry/")} == expected


def test_the_reader_install_is_the_same_package_with_fewer_dependencies():
    full, reader = (
        tomllib.loads((ROOT / f / "pyproject.toml").read_text()) for f in (".", "reader")
    )
    assert (
        reader["tool"]["setuptools"]["package-data"] == full["tool"]["setuptools"]["package-data"]
    )
    full, reader = full["project"], reader["project"]
    assert reader["version"] == full["version"] + "+reader"
    assert set(reader["dependencies"]) < set(full["dependencies"])
    for extra, packages in reader["optional-dependencies"].items():
        assert set(packages) <= set(full["optional-dependencies"][extra])
