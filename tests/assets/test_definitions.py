"""Latentry's definitions inside other Dagster projects, and with Dagster's own commands."""

import os
import runpy
import shutil
import warnings
from contextlib import chdir
from pathlib import Path

import dagster as dg
import pytest
import yaml
from dagster._cli.utils import get_possibly_temporary_instance_for_cli

import latentry
from latentry.assets import build_definitions
from latentry.compute.cluster import Cluster
from latentry.project.loading import load_project
from latentry.resources import ComputeResource, StoreResource
from support import ROOT, numpy_project, onnx_model, photo_folder, put, python, write_project
from three_sets import QUIET, SETS, Daemon, key, latest, launch, poison, write_three_sets


def run_all(definitions, *keys, **options):
    job = definitions.resolve_implicit_global_asset_job_def()
    selection = list(map(key, keys)) or list(job.asset_layer.asset_graph.materializable_asset_keys)
    return job.execute_in_process(asset_selection=selection, **{"run_config": QUIET, **options})


def test_each_group_is_named_after_its_set_images_or_encoder():
    write_three_sets()
    with warnings.catch_warnings(action="error"):
        specs = build_definitions().resolve_all_asset_specs()
    groups = {spec.key.to_user_string(): spec.group_name for spec in specs}
    assert [groups[f"{name}/release"] for name in SETS] == list(SETS)
    assert (groups["pets/raw_images"], groups["edges/encoder_checkpoint"]) == (
        "pets_images",
        "edges_encoder",
    )
    assert len({(group, name.rpartition("/")[2]) for name, group in groups.items()}) == len(groups)


@pytest.mark.extended
def test_two_projects_merge_and_keep_their_own_stores_and_workers():
    for folder in ("a", "b"):
        os.mkdir(folder)
    with chdir("a"):
        write_three_sets()
    with chdir("b"):
        photo_folder()
        onnx_model("model.onnx")
        write_project({"kind": "onnx", "path": "model.onnx"}, extra={"compute": {"workers": 2}})

    @dg.asset(
        ins={"a": dg.AssetIn(key("pets_color/release")), "b": dg.AssetIn(key("photos/release"))}
    )
    def both(a, b):
        return a.path, b.path

    @dg.asset(deps=[key("photos/release")])
    def beside_b(store: StoreResource, compute: ComputeResource):
        return store.open().root.url, type(compute.open(store))

    projects = [build_definitions(f"{folder}/latentry.yaml") for folder in "ab"]
    merged = dg.Definitions.merge(*projects, dg.Definitions([both, beside_b]))
    dg.Definitions.validate_loadable(merged)
    assert run_all(merged, "beside_b").output_for_node("beside_b") == (
        os.path.abspath("b/.latentry"),
        Cluster,
    )
    resources = {**merged.resources, "compute": ComputeResource()}  # in this process
    result = run_all(
        dg.Definitions(merged.assets, asset_checks=merged.asset_checks, resources=resources)
    )
    assert [str(path.relative_to(Path.cwd())) for path in result.output_for_node("both")] == [
        "a/.latentry/releases/pets_color/1.0.0",
        "b/.latentry/releases/photos/1.0.0",
    ]
    assert sorted(os.listdir("a/.latentry/releases")) == sorted(SETS)
    assert merged.load_asset_value(key("photos/release")).version == "1.0.0"
    assert not Path(".latentry").exists()


def test_a_users_own_asset_shares_the_projects_store():
    write_three_sets({"store": "shared"})

    @dg.asset(io_manager_key="tfrecord_io_manager")
    def rows():
        return {"x": [1, 2]}

    run_all(dg.Definitions.merge(build_definitions(), dg.Definitions([rows])), "rows")
    assert os.listdir("shared/releases") == ["rows"]


@pytest.mark.parametrize("how", ["run config", "definitions"])
def test_overriding_the_store_moves_the_whole_run(how):
    write_three_sets()
    definitions, config = build_definitions(), QUIET
    if how == "run config":
        config = config | {"resources": {"store": {"config": {"url": "other"}}}}
    else:
        resources = {**definitions.resources, "store": StoreResource(url="other")}
        parts = {name: getattr(definitions, name) for name in ("assets", "jobs", "sensors")}
        definitions = dg.Definitions(**parts, resources=resources)
    assert definitions.resolve_job_def("pets_color").execute_in_process(config).success
    assert latentry.load("pets_color", store="other").version == "1.0.0"
    assert not Path(".latentry").exists()
    if how == "definitions":
        [request] = Daemon(dg.DagsterInstance.ephemeral(), definitions=definitions).evaluate()
        assert request.asset_selection == [key("pets_color/pending_changes")]


@pytest.mark.parametrize("executor", [dg.in_process_executor, dg.multiprocess_executor])
def test_merged_definitions_use_the_hosts_executor(executor):
    write_three_sets()
    merged = dg.Definitions.merge(build_definitions(), dg.Definitions(executor=executor))
    dg.Definitions.validate_loadable(merged)
    job = merged.resolve_job_def("pets_color")
    assert job.executor_def is executor
    assert job.execute_in_process(QUIET).success


def test_a_release_can_be_selected_without_its_checks():
    write_three_sets()
    job = dg.define_asset_job(
        "bare", dg.AssetSelection.assets(key("pets_color/release")).without_checks()
    )
    merged = dg.Definitions.merge(build_definitions(), dg.Definitions(jobs=[job]))
    assert merged.resolve_job_def("bare").execute_in_process(QUIET).success
    assert latentry.load("pets_color").version == "1.0.0"


@pytest.mark.extended
def test_materialize_all_runs_in_one_process():
    write_three_sets()
    for name in ("color", "edges"):
        with open(f"{name}.py", "a") as module:
            module.write("import os\nos.makedirs(f'pids/{os.getpid()}', exist_ok=True)\n")
    selection = ",".join(f"{name}/release,{name}/latent_tfrecords" for name in SETS)
    selection += (
        ",pets/raw_images,birds/raw_images,color/encoder_checkpoint,edges/encoder_checkpoint"
    )
    selection += "".join(
        f",{s['images']}/{s['encoder']}/preprocessed_tensors" for s in SETS.values()
    )
    python(
        "-m", "dagster", "asset", "materialize", "-m", "latentry.definitions", "--select", selection
    )
    assert len(os.listdir(".latentry/releases")) == 3
    assert len(os.listdir("pids")) == 1


@pytest.mark.weekly
def test_a_process_for_each_step(cli):
    write_three_sets()
    Path("run.yaml").write_text("execution: {config: {multiprocess: {}}}")
    job = "-m", "dagster", "job", "execute", "-m", "latentry.definitions", "-j", "pets_color"
    assert "Launching subprocess" in python(*job, "--config", "run.yaml").err
    assert latentry.load("pets_color").version == "1.0.0"
    assert cli("gc", "--json").json["run_in_progress"]  # the lease outlives each step's process


@pytest.mark.extended
def test_the_classifier_example_trains_on_each_release():
    photo_folder("digits")
    os.rename("digits/val", "digits/test")
    numpy_project(images={"path": "digits"})
    project = yaml.safe_load(Path("latentry.yaml").read_text())
    project["latents"] = {"digits": project["latents"]["photos"]}
    Path("latentry.yaml").write_text(yaml.safe_dump(project))
    definitions = runpy.run_path(str(ROOT / "examples/dagster_classifier.py"))["defs"]
    with dg.DagsterInstance.ephemeral() as instance:
        for _ in range(2):  # the second run publishes nothing, and must not skip the classifier
            model = run_all(definitions, instance=instance).output_for_node("classifier")
            assert model.predict(latentry.load("digits")["test"].to_numpy()["latent"]).shape == (4,)
        put("digits/train/cat/new.png", 50)
        launch(instance, "digits/release")
        run_all(definitions, "classifier", instance=instance)
        versions = [each["latents_version"] for each in latest(instance, "classifier")]
        assert versions == ["1.1.0", "1.0.0", "1.0.0"]
        python("-m", "latentry", "retract", "digits", "--reason", "Mislabelled.")
        with pytest.raises(latentry.LatentryError, match="retracted: Mislabelled"):
            run_all(definitions, "classifier", instance=instance)


def test_the_candidates_records_load_as_latents():
    write_three_sets()

    @dg.asset(ins={"records": dg.AssetIn(key("pets_color/latent_tfrecords"))})
    def shape(records: latentry.Latents):
        return records["train"].to_numpy()["latent"].shape

    merged = dg.Definitions.merge(build_definitions(), dg.Definitions([shape]))
    stages = "pets/raw_images", "color/encoder_checkpoint", "pets/color/preprocessed_tensors"
    result = run_all(merged, *stages, "pets_color/latent_tfrecords", "shape")
    assert result.output_for_node("shape") == (12, 12)
    assert not Path(".latentry/releases").exists()


@pytest.mark.parametrize(
    ("source", "name"),
    [("My Photos #1", "my_photos_1"), ("class", "class"), ("data/猫: $x", "x"), (None, "images")],
)
def test_init_writes_a_project_that_dagster_loads(cli, source, name):
    photo_folder(source or "images")
    assert cli("init", *filter(None, [source]), "--json").json == {
        "written": ["latentry.yaml", "workspace.yaml", "dagster.yaml"],
        "kept": [],
        "sets": [f"{name}_dinov2"],
    }
    dg.Definitions.validate_loadable(build_definitions())
    assert load_project().images[name].path == os.path.abspath(source or "images")
    # Each commented key is valid too.
    text = Path("latentry.yaml").read_text()
    for line in text.splitlines():
        if line.lstrip().startswith("# ") and line.split()[1].endswith(":"):
            Path("latentry.yaml").write_text(text.replace(line, line.replace("# ", "", 1)))
            load_project()


def test_init_keeps_what_exists_and_refuses_a_missing_source(cli):
    assert "nowhere does not exist" in cli("init", "nowhere", code=2).err
    assert os.listdir() == []
    write_three_sets()
    Path("dagster.yaml").write_text("# mine")
    before = Path("latentry.yaml").read_text()
    assert "latentry.yaml exists" in cli("init", "pets", code=2).err
    assert cli("init", "--json").json["written"] == ["workspace.yaml"]
    assert (Path("latentry.yaml").read_text(), Path("dagster.yaml").read_text()) == (
        before,
        "# mine",
    )


def test_init_keeps_the_outputs_of_a_users_assets_when_dagster_dev_stops(cli):
    cli("init")
    with get_possibly_temporary_instance_for_cli("dagster dev") as instance:
        assert (
            Path(instance.storage_directory())
            .absolute()
            .is_relative_to(Path(".latentry").absolute())
        )


def test_init_writes_no_path_of_this_machine(cli):
    write_three_sets({"history": "../history"})
    assert f"DAGSTER_HOME={Path.cwd().parent}/history" in cli("init").out
    assert "storage" not in yaml.safe_load(Path("dagster.yaml").read_text())


@pytest.mark.extended
@pytest.mark.weekly
def test_the_documented_ci_job_fails_on_a_blocked_set_and_keeps_its_history(cli):
    os.mkdir("first")
    with chdir("first"):
        write_three_sets()
        cli("init")
    shutil.move("first", "checkout")  # no file may hold the first path
    os.chdir("checkout")
    workflow = yaml.safe_load((ROOT / "examples/ci_workflow.yml").read_text())
    [command] = [
        s["run"] for s in workflow["jobs"]["build"]["steps"] if "dagster" in s.get("run", "")
    ]
    arguments = "-m", *command.replace("photos_dinov2", "pets_color").split()
    python(*arguments)
    poison("pets/cat/black.png")
    assert "NaN or infinity" in python(*arguments, code=1).err
    assert "Blocked" in Path(".latentry/reports/pets_color.html").read_text()
    python("-m", "latentry", "run", "birds_color")
    with dg.DagsterInstance.from_config(os.path.abspath(".latentry/dagster")) as instance:
        assert [run.is_success for run in instance.get_runs()] == [True, False, True]


@pytest.mark.extended
@pytest.mark.weekly
def test_dg_lists_scaffolds_and_loads_the_component():
    def dg_cli(*arguments):
        code = "from dagster_dg_cli.cli import main; main()"
        variables = {
            "PYTHONPATH": os.path.abspath("src"),
            "DG_CLI_CONFIG": os.path.abspath("user.toml"),
        }
        return python("-c", code, *arguments, env=os.environ | variables).out

    Path("user.toml").write_text("[cli.telemetry]\nenabled = false")
    Path("src/mine/defs").mkdir(parents=True)
    for package in ("src/mine", "src/mine/defs"):
        Path(package, "__init__.py").touch()
    Path("src/mine/definitions.py").write_text(
        "from pathlib import Path\nimport dagster as dg\n"
        "defs = dg.load_from_defs_folder(path_within_project=Path(__file__).parent)\n"
    )
    Path("pyproject.toml").write_text(
        '[project]\nname = "mine"\n[tool.dg]\ndirectory_type = "project"\n'
        '[tool.dg.project]\nroot_module = "mine"\n'
    )
    photo_folder()
    component = "latentry.assets.LatentryComponent"
    assert component in dg_cli("list", "components", "--json")
    dg_cli("scaffold", "defs", component, "latents", "--source", "photos")
    assert load_project().images["photos"].path == os.path.abspath("photos")
    assert "photos_dinov2/release" in dg_cli("list", "defs", "--json")
    numpy_project()
    dg_cli("launch", "--assets", "photos/release")
    assert latentry.load("photos").version == "1.0.0"
