"""`latentry.update`: run a set that `encode` made again, with its stored settings."""

from collections.abc import Iterable
from typing import Any, Literal, overload

from latentry.api.encode import Call, build_set
from latentry.api.like_release import like_release
from latentry.api.summary import report_outcome
from latentry.dataset.latents import Latents
from latentry.errors import SpecError
from latentry.project.file import AnyPath
from latentry.project.loading import declared_project, stored_set, stored_sets
from latentry.project.options import settings_left_out
from latentry.schemas import Project, Published
from latentry.schemas.forecast import Forecast
from latentry.schemas.options import all_options
from latentry.schemas.settings import IN_MEMORY, Settings, settings_of
from latentry.support.messages import choices
from latentry.support.process_state import restoring_settings
from latentry.support.progress import messages_to, show, silenced


@overload
def update(
    name: str, source: Any = None, *, dry_run: Literal[True], **options: Any
) -> Forecast: ...
@overload
def update(
    name: str, source: Any = None, *, dry_run: Literal[False] = False, **options: Any
) -> Latents: ...
@restoring_settings()
def update(
    name: str,
    source: Any = None,
    *,
    encoder: Any = None,
    unset: str | Iterable[str] = (),
    store: AnyPath | None = None,
    quiet: bool = False,
    dry_run: bool = False,
    accept: bool = False,
    **options: Any,
) -> Latents | Forecast:
    """Run a set that `encode` made again, with its stored settings and the changes given.

    Args:
        name: The set's name.
        source: Other images than the stored path's. Needed if the images were given in memory.
        encoder: Another encoder. Needed if it is your own code, which is never run from a store.
        unset: The settings to drop, such as `"limit"`.
        store: As for `encode`.
        quiet: As for `encode`.
        dry_run: As for `encode`.
        accept: Publish a release that is held.
        **options: Those of `encode`. Each replaces the stored value, for later updates too.

    Example:
        >>> latents = latentry.update("photos", exclude_ids="dropped.txt")
    """
    call = Call(declared_project(store=store), name, dry_run, accept)
    with silenced(quiet), messages_to(show):
        keys = [unset] if isinstance(unset, str) else unset
        return report_outcome(call.project.store, update_set(call, source, encoder, options, keys))


def update_set(
    call: Call, source: Any, encoder: Any, options: dict[str, Any], unset: Iterable[str]
) -> Published | Forecast:
    stored = _stored_spec(call)
    settings, spec = settings_of(stored, call.name), stored.latents[call.name]
    missing = {}
    if source is None and (source := settings["source"]) == IN_MEMORY:
        missing["source"] = "its images were given in memory"
    if encoder is None:
        encoder = settings["encoder"]
        if not stored.encoders[spec.encoder].is_complete:
            missing["encoder"] = "its encoder is your own code, which is never run from a store"
    if missing:
        raise SpecError(
            f"To update {call.name}, give {' and '.join(map(call.spelled, missing))} again: "
            f"{', and '.join(missing.values())}. Its other settings are kept."
        )
    given = {key: value for key, value in options.items() if value is not None}
    encoder, implied = like_release(call.open_store(), call.name, encoder, settings | given)
    kept = _without(call, settings_left_out(settings, encoder, given) | implied, unset, given)
    if "normalize" in kept and (kept | given).get("channels") != settings.get("channels"):
        raise SpecError(
            f"The stored normalize is in the order of the old channels, so give "
            f"{call.spelled('normalize')} again."
        )
    return build_set(call, source, encoder, kept | given)


def _stored_spec(call: Call) -> Project:
    store, name = call.open_store(), call.name
    if not (stored := stored_set(store, name)):
        raise SpecError(
            f"The store {store.root} has no set {name} that encode made. "
            + choices(name, stored_sets(call.project), "sets to update")
        )
    if stored.images[stored.latents[name].images].builtin:
        raise SpecError(f"{name} is the demo, whose images never change. Run: latentry demo")
    return stored


def _without(call: Call, settings: Settings, keys: Iterable[str], given: Settings) -> Settings:
    """Drop some settings, and those that cannot stand without them."""
    options, paths = all_options(), []
    for key in (key.removeprefix("--").replace("-", "_") for key in keys):
        if key not in options:
            raise SpecError(
                f"There is no setting {key} to unset. {choices(key, options, 'settings')}"
            )
        if key in given:
            raise SpecError(f"{call.spelled(key)} is both given and unset. Remove one of the two.")
        option = options[key]
        paths.append(option.path[:-1] if option.field.is_required() else option.path)
    return {
        name: value
        for name, value in settings.items()
        if not any(options[name].path[: len(path)] == path for path in paths)
    }
