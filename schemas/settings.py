"""A set's settings as one flat mapping by option, to compare them and to show them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from latentry.schemas.options import all_options
from latentry.schemas.project import EncoderSpec, ImagesSpec, Project

Settings = dict[str, Any]  # as JSON, without those that are at their default
SettingChanges = dict[str, tuple[Any, Any]]  # the old and the new value. None is the default

IN_MEMORY = "images in memory"

_FOR_ONE_RUN = ("version", "notes", "encoder_version", "encoder_notes")
_STORED_INPUT = re.compile(r"(^|/)inputs/[0-9a-f]{32}/images\.(npz|parquet|txt)$")


def settings_of(project: Project, name: str) -> Settings:
    """Return the arguments that `encode` would take for a set, with its `source` and `encoder`."""
    latents = project.latents[name]
    encoder, options = project.encoders[latents.encoder], all_options()
    sections = {"encoder": _encoder_fields(encoder), "latents": _fields(latents)}
    if latents.text:
        sections["latents"]["text"]["encoder"] = _encoder_fields(
            project.encoders[latents.text.encoder]
        )
    settings = {}
    # Take nested keys first, so that their parent keeps only those with no option of their own.
    for key, option in sorted(options.items(), key=lambda item: -len(item[1].path)):
        holder: Any = sections
        for step in option.path[:-1]:
            holder = holder.get(step, {})
        if option.path[-1] in holder and option.applies_to(encoder.kind):
            value = holder.pop(option.path[-1])
            if key not in _FOR_ONE_RUN and (value or not option.holds_options):
                settings[key] = value
    source = source_settings(_fields(project.images[latents.images]))
    return source | {"encoder": sections["encoder"]} | settings


def source_settings(fields: Mapping[str, Any]) -> Settings:
    """Turn an `ImagesSpec`'s keys into settings, hiding the path of copied in-memory images."""
    settings = {key: value for key, value in fields.items() if key not in ("path", "builtin")}
    source = fields.get("path") or f"builtin {fields.get('builtin')}"
    if _STORED_INPUT.search(settings.get("files") or ""):
        del settings["files"]
        source = IN_MEMORY
    return {"source": IN_MEMORY if _STORED_INPUT.search(source) else source} | settings


def without_folders(settings: Settings) -> Settings:
    """Keep only the last part of each path, since a project moves and CI checks it out anywhere."""
    paths = {"source", *ImagesSpec.path_keys}
    return {
        key: value.rpartition("/")[2] if value and key in paths else value
        for key, value in settings.items()
    }


def setting_changes(old: Settings, new: Settings) -> SettingChanges:
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}


def describe_changes(changes: SettingChanges) -> Iterator[str]:
    fields = {key: option.field for key, option in all_options().items() if key in changes}
    defaults = {key: field.default for key, field in fields.items() if not field.is_required()}
    for key, pair in changes.items():
        values = (defaults.get(key) if value is None else value for value in pair)
        yield f"{key}: " + " -> ".join(describe_setting(key, value) for value in values)


def describe_setting(key: str, value: Any) -> str:
    return ":".join(map(str, value.values())) if key.endswith("encoder") and value else _text(value)


def _text(value: Any) -> str:
    if isinstance(value, dict) and value:
        return ",".join(f"{key}={_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple) and value:
        return ",".join(map(_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value) if value or value == 0 else "none"


def _fields(spec: Any) -> dict[str, Any]:
    return dict(spec.model_dump(mode="json", exclude_defaults=True, exclude_none=True))


def _encoder_fields(spec: EncoderSpec) -> dict[str, Any]:
    implied = {"train_on", "weight_objects", "plain", *(["path"] if spec.kind == "py" else [])}
    fields = {"kind": spec.kind} | _fields(spec)
    return {key: value for key, value in fields.items() if key not in implied and value is not None}
