"""`latentry.load`"""

from latentry.project import AnyPath, find_store
from latentry.records.latents import Latents
from latentry.store.references import resolve


def load(ref: AnyPath, *, store: AnyPath | None = None, checksums: bool = True) -> Latents:
    """Opens a release: `"photos"` for the newest, `"photos@1.0.0"`, or its directory."""
    return Latents(resolve(ref, lambda: find_store(store)), checksums)
