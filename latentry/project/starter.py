"""The files that a new project starts with."""

import json
import os
from pathlib import Path
from string import Template

from latentry.schemas.base import snake_case
from latentry.store.fs import is_url, locate
from latentry.support.globs import has_wildcard

_TEMPLATES = Path(__file__).with_name("templates")
_DEFAULT_SOURCE = "images"
_STORAGE = """\
storage:
  sqlite:
    base_dir: {0} # the history that `latentry run` and `latentry ui` use
local_artifact_storage: # or the outputs of your own assets are deleted when `dagster dev` stops
  module: dagster.core.storage.root
  class: LocalArtifactStorage
  config:
    base_dir: {0}
"""


def project_text(source: str | None, folder: Path) -> str:
    """Return a commented project file for `folder`, with one set that is named after its source."""
    url = locate(source).url if source else str(folder / _DEFAULT_SOURCE)
    plain = [part for part in url.split("/") if not (has_wildcard(part) or "{" in part)]
    # The suffix also keeps the name clear of the words that Dagster reserves.
    stem = snake_case(plain[-1].partition(".")[0])[:60].rstrip("_")
    return _render("latentry.yaml", images=stem, name=f"{stem}_dinov2", path=_scalar(url, folder))


def dagster_texts(history: str, folder: Path) -> dict[str, str]:
    """Return the files, by name, with which Dagster's own commands open the project in `folder`.

    They name the history only if it is in the project, since other machines read them too.
    """
    is_shared = Path(history).is_relative_to(folder)
    storage = _STORAGE.format(_scalar(history, folder)) if is_shared else ""
    return {
        "workspace.yaml": _render("workspace.yaml"),
        "dagster.yaml": _render("dagster.yaml", storage=storage),
    }


def _scalar(url: str, folder: Path) -> str:
    """Quote a path for YAML. One inside the project is relative, so that the project can move."""
    is_inside = not is_url(url) and Path(url).is_relative_to(folder)
    return json.dumps(os.path.relpath(url, folder) if is_inside else url, ensure_ascii=False)


def _render(template: str, /, **values: str) -> str:
    return Template((_TEMPLATES / template).read_text()).substitute(values)
