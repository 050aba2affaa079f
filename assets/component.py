"""A Dagster Component that adds a Latentry project to a project made with `dg`."""

from pathlib import Path

import dagster as dg
from pydantic import BaseModel, Field

from latentry.assets.factory import build_definitions
from latentry.project.file import PROJECT_FILE
from latentry.project.starter import project_text
from latentry.store.fs import locate


class ScaffoldOptions(BaseModel):
    source: str | None = Field(default=None, description="The images, for a new project file.")


class LatentryScaffolder(dg.Scaffolder[ScaffoldOptions]):
    """Writes defs.yaml, and a project file in the project's root unless it has one."""

    @classmethod
    def get_scaffold_params(cls) -> type[ScaffoldOptions]:
        return ScaffoldOptions

    def scaffold(self, request: dg.ScaffoldRequest[ScaffoldOptions]) -> None:
        root = request.project_root or Path.cwd()
        if not (file := root / PROJECT_FILE).exists():
            file.write_text(project_text(request.params.source, root), encoding="utf-8")
        dg.scaffold_component(request, {"project": PROJECT_FILE})


@dg.scaffold_with(LatentryScaffolder)
class LatentryComponent(dg.Component, dg.Model, dg.Resolvable):
    """Encodes images into validated, versioned sets of latents.

    It adds the assets, checks, jobs and sensors of a Latentry project file. An asset that takes a
    set's `release` as an input receives `latentry.Latents`.
    """

    project: str = Field(
        default=PROJECT_FILE, description="The project file, from the Dagster project's root."
    )
    store: str | None = Field(
        default=None, description="A folder or URL to use instead of the project file's store."
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        root = context.project_root
        store = self.store and locate(self.store, root).url
        return build_definitions(root / self.project, store=store)
