"""Programs written against a release keep working.

released_interface.txt lists the names that the user docs of a release show, one fact a line.
Never regenerate the file: append the facts that a new release documents.
"""

import inspect
from pathlib import Path

import dagster as dg
import typer.main
from pydantic import BaseModel

import latentry
from latentry import assets, resources, schemas
from latentry.cli import app
from latentry.dataset.joining import Unmatched
from latentry.dataset.search.query import Hit
from latentry.schemas import framing, project, recipe
from latentry.schemas.comparison import Distances, Estimate, Score, SetComparison

RELEASED = Path(__file__).with_name("released_interface.txt")
SPECS = [
    *(getattr(project, f"{name}Spec") for name in ("Images", "Latents", "Validation", "Compute")),
    *(getattr(project, f"{name}Spec") for name in ("Mae", "HuggingFace", "Keras", "SavedModel")),
    *(getattr(project, f"{name}Spec") for name in ("Onnx", "Function", "StoredCheckpoint")),
    *(recipe.Preprocess, framing.BucketsSpec, framing.ViewsSpec, project.TextSpec),
]
ENCODERS = {
    "mae": {"kind": "mae", "train_on": "pics", "width": 8},
    "hf": {"kind": "hf", "repo": "a/b", "revision": "c"},
    "keras": {"kind": "keras", "path": "a.keras", "layer": "pool"},
    "saved_model": {"kind": "saved_model", "path": "a", "signature": "b"},
    "onnx": {"kind": "onnx", "path": "a.onnx", "preprocess": {"size": 8}},
    "py": {"kind": "py", "function": "a:b", "weights": ["c"]},
    "checkpoint": {"kind": "checkpoint", "ref": "a@1.0.0"},
}


def arguments(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = position if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.name.lower()
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"argument {name}: {each.name} ({place}){default}"


def members(name, class_):
    ours = [base for base in class_.__mro__ if base.__module__.startswith("latentry")]
    if issubclass(class_, BaseModel):
        yield from (f"field {name}.{field}" for field in class_.model_fields)
    if issubclass(class_, Exception):
        yield from (f"error {name} is a {base.__name__}" for base in class_.__mro__[1:-2])
    for member, value in (item for base in ours for item in vars(base).items()):
        if not member.startswith("_") and isinstance(value, property | classmethod):
            yield f"attribute {name}.{member}"
        elif not member.startswith(("_", "model_")) and inspect.isfunction(value):
            yield from arguments(f"{name}.{member}", value)


def python_names():
    for module in (latentry, assets, resources, schemas):
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            yield f"name {full}"
            yield from members(full, value) if inspect.isclass(value) else arguments(full, value)


def results():
    """What `search`, `join` and `compare` return, which users read but do not import."""
    for class_ in (Hit, Unmatched, SetComparison, Score, Distances, Estimate):
        names = [*class_.__annotations__, *getattr(class_, "model_computed_fields", ())]
        yield from (f"field {class_.__name__}.{name}" for name in names)


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for each in command.params:
            form = f"takes {0 if getattr(each, 'is_flag', False) else each.nargs}"
            form += ", repeats" * each.multiple + ", required" * each.required
            for flag in (*each.opts, *each.secondary_opts):
                yield f"flag {name} {flag} ({form})"


def project_keys():
    for spec in SPECS:
        for key, field in spec.model_fields.items():
            simple = isinstance(field.default, str | int | float)
            yield f"key {spec.__name__}.{key}" + f" = {field.default!r}" * simple


def graph():
    latents = {f"of_{name}": {"images": "pics", "encoder": name} for name in ENCODERS}
    latents["of_mae"] |= {"auto_update": True}
    declared = schemas.Project(images={"pics": {"path": "a"}}, encoders=ENCODERS, latents=latents)
    definitions = assets.build_definitions(declared)
    for asset in definitions.assets:
        yield f"asset {asset.key.to_user_string()}"
        if isinstance(asset, dg.AssetsDefinition):
            yield f"op {asset.op.name}"
    yield from (f"check {key.name}" for each in definitions.asset_checks for key in each.check_keys)
    yield from (f"job {job.name}" for job in definitions.jobs)
    yield from (f"sensor {sensor.name}" for sensor in definitions.sensors)
    yield from (f"resource {key}" for key in definitions.resources)


def interface():
    return {*python_names(), *results(), *flags(), *project_keys(), *graph()}


def test_every_released_fact_still_holds():
    released = RELEASED.read_text().splitlines()
    assert len(released) > 500
    assert sorted(set(released) - interface()) == []


def test_nothing_new_is_required():
    def is_required(fact):
        is_argument = fact.startswith("argument") and " = " not in fact and "(var_" not in fact
        return is_argument or fact.endswith(", required)")

    def owner(fact):
        return fact.split()[1]

    released = set(RELEASED.read_text().splitlines())
    known = set(map(owner, released))
    assert [f for f in interface() - released if is_required(f) and owner(f) in known] == []
