"""`Latents`, the read-only interface to one release."""

import io
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from latentry.dataset.export import Format, export_views
from latentry.dataset.index import IndexedRows
from latentry.dataset.search.query import Hit, Searcher
from latentry.dataset.split import Split, view_of
from latentry.dataset.tensors import float_tensor
from latentry.dataset.view import View
from latentry.errors import DamagedError, DataError, SpecError
from latentry.schemas import ColumnStats, Lineage, Schema
from latentry.schemas.report import Report
from latentry.store.documents import parse_stored
from latentry.store.fs import Disk
from latentry.store.releases import EMPTY_TEXT, REPORT_JSON, Release
from latentry.support.imports import needing_full_install
from latentry.support.messages import choices, some
from latentry.support.ordering import natural_order
from latentry.support.process_state import restoring_random_state, restoring_settings
from latentry.tfrecord.leaves import numpy_dtype

_ROW_SELECTIONS = ("exclude_ids", "review", "where", "limit")


class Latents(Mapping[str, Split]):
    """One release of a set: a read-only mapping from split names to `Split` objects.

    `latentry.load`, `latentry.save` and `latentry.encode` return this class, so you do not need to
    construct it. It also describes the release and what produced it. Opening it reads no rows.
    `keys`, `values`, `items`, `get` and `in` work as they do for a dict.

    Attributes:
        name: The name of the set.
        version: The version of this release, such as `"1.0.0"`.
        path: The release's directory, or its URL if it is in a remote store.
        description: The description of the set.
        release_notes: The release notes, by version.
        splits: The number of rows in each split, by split name.
        schema: The columns of each row, and their types.
        lineage: The images, checkpoint and settings that produced the release.
        stats: Summary statistics of the numeric columns.

    Example:
        >>> import latentry
        >>> splits = {"train": [{"x": 1.0}, {"x": 3.0}], "test": [{"x": 5.0}]}
        >>> _ = latentry.save(splits=splits, name="numbers")
        >>> latents = latentry.load("numbers")
        >>> latents.version, latents.splits
        ('1.0.0', {'train': 2, 'test': 1})
        >>> latents["train"].to_numpy()
        {'x': array([1., 3.])}
        >>> latents.stats["x"].mean
        (2.0,)
    """

    def __init__(self, release: Release, checksums: bool = True, store: str | None = None) -> None:
        self._store = store  # where the checkpoint is, if the release is outside its store
        self._embedder: Any = None
        self._searcher: Searcher | None = None
        self._metadata = release.metadata
        self._rows = IndexedRows(release, checksums)
        self._splits = {
            name: Split(View.of(self._rows, name, self._rows.split_rows(name)), name)
            for name in self.splits
        }

    def __getstate__(self) -> dict[str, Any]:
        # A loaded model or index cannot go to another process.
        return vars(self) | {"_embedder": None, "_searcher": None}

    def __repr__(self) -> str:
        return f"Latents({self._metadata.ref}, splits={self.splits})"

    def __getitem__(self, split: str) -> Split:
        """Return a split by name.

        Args:
            split: The name of the split, such as `"train"`.

        Returns:
            The `Split`, which reads its rows on demand.

        Raises:
            KeyError: If the release has no such split. The message lists the available ones.
        """
        if split not in self._splits:
            available = choices(str(split), self._splits, "splits")
            raise KeyError(f"{self._metadata.ref} has no split {split!r}. {available}")
        return self._splits[split]

    def __iter__(self) -> Iterator[str]:
        """Iterate over the names of the splits."""
        return iter(self._splits)

    def __len__(self) -> int:
        """Return the number of splits. For the number of rows, use `splits`."""
        return len(self._splits)

    def in_order(self, split: str | None = None) -> dict[str, Any]:
        """Read all rows into memory, in the order in which the images were given.

        A release stores its rows shuffled. This undoes that for images that were given in memory,
        as a list of paths, or in files of arrays. For a folder, the order is that of the paths.

        Args:
            split: Read only this split. By default, the rows of all splits are merged.

        Returns:
            A dict of arrays, as from `Split.to_numpy`.

        Raises:
            SpecError: If the release did not come from images.
            DataError: If an image has no row, because those after it would be out of step.

        Example:
            >>> latents = latentry.encode(images, name="mine", encoder="hf:facebook/dinov2-small")
            >>> vectors = latents.in_order()["latent"]  # vectors[i] belongs to images[i]
        """
        if not (images := self.lineage.images):
            raise SpecError(
                f"{self._metadata.ref} is saved data, which keeps its order. Use to_numpy."
            )
        if any(map(images.source.get, ("boxes", "tiles", "frames"))):
            raise DataError(
                f"The rows of {self._metadata.ref} are regions, so they do not line up with the "
                "images. Use groups, or look rows up by id."
            )
        if images.rejected:
            rejected = some([note.id for note in self.report.rejected])
            raise DataError(
                f"{self._metadata.ref} has no row for {rejected}, so its rows do not line up with "
                "the images. Remove the rejected images, or look rows up by id."
            )
        is_list = "list_position" in self.schema.columns
        if options := [o for o in images.left_out if is_list or o in _ROW_SELECTIONS]:
            raise DataError(
                f"Some images of {self._metadata.ref} were left out by {some(options)}, so its "
                "rows do not line up with those given. Pass fewer images, or look rows up by id."
            )
        whole = Split(View.of(self._rows, "all", range(self._metadata.rows)), "all")
        rows = (self[split] if split else whole).to_numpy()
        if is_list:
            listed = rows["list_position"]
            if not split and listed.max() >= len(listed):
                raise DataError(
                    f"Some paths given for {self._metadata.ref} are not images, so its rows do "
                    "not line up with the list. Remove them, or use the column list_position."
                )
            return dict(_taken(rows, np.argsort(listed)))
        positions = {id_: position for position, id_ in enumerate(rows["id"])}
        return dict(_taken(rows, [positions[id_] for id_ in natural_order(positions)]))

    @restoring_settings()
    def embed(
        self,
        images: Any = None,
        *,
        text: str | Iterable[str] | None = None,
        encoder: Any = None,
        weights: Any = None,
    ) -> Any:
        """Return the latents that this set would store for new images, and publish nothing.

        The release's own checkpoint and recipe run in this process. The first call loads the
        model, and this object keeps it.

        Args:
            images: A file or folder, a PIL image, an open file or its bytes, an array or tensor,
                or a list of those. An array may be a batch, with its channels first or last.
            text: Instead of images, one or more strings, for the set's text encoder, or else for
                an image-text model such as CLIP.
            encoder: If your own function or model made the set, that function or model, or its
                `"py:MODULE:FUNCTION"`. Each call checks that it is still the same.
            weights: Any objects that `latentry.encode` was given in `weights`.

        Returns:
            An array with a row for each image or text, even if there is only one, in the stored
            type. If the set has several outputs, a dict of such arrays. A text encoder gives the
            columns of text, padded as in a batch.

        Raises:
            SpecError: If an argument is invalid, or the checkpoint is not in the store.
            DataError: If an image cannot be decoded.
            LatentryError: If `encoder` is not the one that made the release.

        Example:
            >>> latents = latentry.load("photos")
            >>> query = latents.embed("new.jpg")[0]
            >>> scores = latents["train"].to_numpy()["latent"] @ query
        """
        if self.lineage.text and text is not None and images is None:
            return self._models("embed").embed_captions(text)
        return self._models("embed").embed(images, text, encoder, weights)

    @restoring_settings()
    def decode(self, latent: Any, *, scaled: bool = True) -> Any:
        """Turn latents back into images, with the VAE that made the set.

        Args:
            latent: An array or tensor that ends in (channels, height, width), as `Split.sampled`
                or a diffusion model gives it. Or a stored `row["latent"]`, whose mean is decoded.
            scaled: Whether an array has the model's shift and scale. A stored mean does not.

        Returns:
            uint8 RGB pixels, with the same leading axes. For a list, a list of them.

        Raises:
            SpecError: If the encoder is not a diffusers VAE, or the shape is not a latent's.
        """
        return self._models("decode").decode(latent, scaled)

    def _models(self, purpose: str) -> Any:
        # The one import from a higher layer. It is deferred, so that reading needs no encoder.
        with needing_full_install(purpose), restoring_random_state():
            from latentry.api.embed import Embedder

        self._embedder = self._embedder or Embedder(self._rows.release, self._store)
        return self._embedder

    @restoring_settings()
    def search(
        self,
        image: Any = None,
        *,
        text: str | None = None,
        id: str | int | None = None,  # noqa: A002
        vector: Any = None,
        k: int = 10,
        split: str | Split | None = None,
        where: Mapping[str, Any] | None = None,
        column: str | None = None,
        exact: bool = False,
        encoder: Any = None,
        weights: Any = None,
    ) -> list[Hit]:
        """Return the rows that are most similar to one query, by cosine.

        The first call builds an index, which is cached outside the release.

        Args:
            image: One image, in any form that `embed` takes.
            text: Instead, a string, for an image-text model such as CLIP.
            id: Instead, the id of a row. That row is left out of the results.
            vector: Instead, a latent, such as one from `embed` or from a row.
            k: The number of results. There are fewer if fewer rows are searched.
            split: Search only this split, or only the rows of a view of this release.
            where: Search only the rows with these values, such as `{"label": ["cat", "dog"]}`.
            column: What to compare, such as `"latent/cls"`, if the set has several outputs.
            exact: Score every row, even in a large set.
            encoder, weights: As for `embed`.

        Returns:
            A list of hits with `id`, `split`, `score`, `label` and `position`, best first.

        Raises:
            SpecError: If there is not exactly one query, or an argument does not fit this set.

        Example:
            >>> for hit in latents.search(image="new.jpg", k=5, split="train"):
            ...     print(hit.id, hit.score, latents[hit.split][hit.position]["label"])
        """
        if sum(query is not None for query in (image, text, id, vector)) != 1:
            raise SpecError("Search by exactly one of image, text, id and vector.")
        searcher = self._searcher = self._searcher or Searcher(self._rows)
        tensor = float_tensor(self._metadata, column)
        within = view_of(split) if isinstance(split, Split) else split
        allowed = searcher.filters.rows(within, where or {})
        if id is not None:
            return searcher.by_id(str(id), tensor, k, allowed, exact)
        if vector is None:
            if tensor.column != "latent" and self._metadata.lineage.key:
                raise SpecError(
                    f"The encoder did not make {tensor.key}. Search it by id or vector."
                )
            vector = self._models("embed").embed(image, text, encoder, weights)
        return searcher.by_vector(vector, tensor, k, allowed, exact)

    @restoring_settings()
    def export(
        self,
        directory: str | PathLike[str],
        format: Format = "parquet",  # noqa: A002
        *,
        class_names: bool = False,
    ) -> Path:
        """Write all splits in another format, with the lineage and a dataset card.

        The folder is whole or absent. A format without bfloat16 gets float32, which holds the same
        values, and a warning says so.

        Args:
            directory: A local folder that is empty or does not exist.
            format: `"parquet"`, `"npy"`, `"safetensors"`, `"hdf5"`, or `"edm2"` for a VAE.
            class_names: For Parquet, add a text column such as `label_name` after each class label.

        Returns:
            The folder's absolute path.

        Raises:
            SpecError: If the format is unknown, or the folder is not empty.
            DamagedError: If a shard or the index is missing or damaged.
        """
        views = {name: view_of(split) for name, split in self.items()}
        return export_views(views, directory, format, class_names).path

    @property
    def name(self) -> str:
        """The name of the set, without the version."""
        return self._metadata.name

    @property
    def version(self) -> str:
        """The version of this release, such as `"1.0.0"`."""
        return self._metadata.version

    @property
    def path(self) -> Path | str:
        """The release's directory as a `Path`, or its URL as a `str` if the store is remote.

        A local directory is a TFDS data set, which `tfds.builder_from_directory` can open.
        """
        location = self._rows.release.location
        return location.path if isinstance(location, Disk) else location.url

    @property
    def description(self) -> str:
        """The description of the set, or an empty string if it has none."""
        return self._metadata.description

    @property
    def release_notes(self) -> dict[str, str]:
        """The notes of this release and of the releases it follows, by version."""
        return dict(self._metadata.release_notes)

    @property
    def splits(self) -> dict[str, int]:
        """The number of rows in each split, by split name."""
        return self._metadata.splits

    @property
    def schema(self) -> Schema:
        """The columns of each row, and their types. All splits have the same schema."""
        return self._metadata.record_schema

    @property
    def lineage(self) -> Lineage:
        """The images, checkpoint, preprocessing recipe and settings that produced the release.

        A release from `latentry.save` has no `images`. It has `parents` if it was a view, and a
        `checkpoint` if the view had one or `save` was given one.
        """
        return self._metadata.lineage

    @property
    def empty_text(self) -> dict[str, Any]:
        """The text columns of the empty caption, for caption dropout."""
        if not (text := self.lineage.text):
            raise SpecError(f"{self._metadata.ref} has no text. Encode it with a text_encoder.")
        with np.load(io.BytesIO(self._rows.release.read(EMPTY_TEXT))) as arrays:
            dtype = numpy_dtype(text.dtype)
            return {name: x if x.dtype == bool else x.astype(dtype) for name, x in arrays.items()}

    @property
    def report(self) -> Report:
        """The validation report of the run that published this release."""
        file = self._rows.release.directory / REPORT_JSON
        if not file.is_file():
            raise DamagedError(f"{file} is missing. Copy the release again.")
        return parse_stored(Report, file.read(), file)

    @property
    def stats(self) -> dict[str, ColumnStats]:
        """Statistics of each numeric tensor, by column path, such as `latent` or `latent/cls`.

        They cover the finite values of `train`, or of the first split if there is no `train`.
        `mean` and `std` have one value per channel (the last axis), or a single value if that axis
        varies in size or is longer than 65,536. A tensor whose shape is stored in each record,
        such as one with two varying axes, also has a single value, under the key `<column>/value`.
        Latents in buckets have such a key too, but a value per channel.
        `not_finite` counts the NaN and infinite values of all splits.
        """
        return dict(self._metadata.stats)


def _taken(arrays: Any, order: Any) -> Any:
    if isinstance(arrays, dict):
        return {name: _taken(values, order) for name, values in arrays.items()}
    return arrays[order]
