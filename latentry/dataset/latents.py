"""A release, opened."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from latentry.dataset.index import IndexedRows
from latentry.dataset.split import Split
from latentry.schemas import ColumnStats, Lineage, Schema
from latentry.store.fs import Disk
from latentry.store.releases import Release
from latentry.support.messages import choices


class Latents(Mapping[str, Split]):
    """What `load`, `save` and `encode` return: the splits by name, and what made them."""

    def __init__(self, release: Release, checksums: bool = True) -> None:
        self._metadata = release.metadata
        self._rows = IndexedRows(release, checksums)
        self._opened = {
            name: Split(self._rows, name, self._rows.split_rows(name), self.schema)
            for name in self.splits
        }

    def __repr__(self) -> str:
        return f"Latents({self._metadata.ref}, splits={self.splits})"

    def __getitem__(self, split: str) -> Split:
        if split not in self._opened:
            known = choices(str(split), self._opened, "splits")
            raise KeyError(f"{self._metadata.ref} has no split {split!r}. {known}")
        return self._opened[split]

    def __iter__(self) -> Iterator[str]:
        return iter(self._opened)

    def __len__(self) -> int:
        return len(self._opened)

    @property
    def name(self) -> str:
        return self._metadata.name

    @property
    def version(self) -> str:
        return self._metadata.version

    @property
    def path(self) -> Path | str:
        """The TFDS directory, or the URL of a remote release."""
        location = self._rows.release.location
        return location.path if isinstance(location, Disk) else location.url

    @property
    def description(self) -> str:
        return self._metadata.description

    @property
    def release_notes(self) -> dict[str, str]:
        """By version, for this one and those before it."""
        return dict(self._metadata.release_notes)

    @property
    def splits(self) -> dict[str, int]:
        """The number of rows in each."""
        return self._metadata.splits

    @property
    def schema(self) -> Schema:
        return self._metadata.record_schema

    @property
    def lineage(self) -> Lineage:
        return self._metadata.lineage

    @property
    def stats(self) -> dict[str, ColumnStats]:
        """By column, such as `latent` or `latent/cls`."""
        return dict(self._metadata.stats)
