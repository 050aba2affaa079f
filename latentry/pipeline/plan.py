"""Work out what a run of a set would do, with the run's own code, and without doing it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from latentry.dataset.index import IndexedRows
from latentry.errors import DamagedError, HeldError, LatentryError
from latentry.pipeline.encoder_checkpoint.input_checks import checked_checkpoint
from latentry.pipeline.latent_tfrecords.assemble import lineage_of
from latentry.pipeline.latent_tfrecords.encode import LazyLatents, count_texts, plan_latents
from latentry.pipeline.latent_tfrecords.latent_set import (
    LatentSet,
    captions,
    image_bytes,
    record_features,
    text_bytes,
)
from latentry.pipeline.latent_tfrecords.shard_plan import plan_shards
from latentry.pipeline.preprocessed_tensors import decode, rejections
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import read_index
from latentry.pipeline.release import changes
from latentry.pipeline.release.hold import harmful_changes, last_settings
from latentry.pipeline.run import Run
from latentry.schemas import Checkpoint, PreprocessedTensors, Report, Schema
from latentry.schemas.forecast import Forecast
from latentry.schemas.settings import setting_changes, settings_of
from latentry.sources.entries import LOCATOR
from latentry.store.outputs import find_output
from latentry.store.releases import Placement, Release
from latentry.store.verification import changed_files, damage_message, intact_files
from latentry.support.arrow_ops import without
from latentry.support.messages import counted
from latentry.validation import findings

TRIAL_IMAGES = 1000  # how many new images a plan decodes, to find those that would be rejected

_BYTES_PER_TOKEN = 4
_RECORD_OVERHEAD = 160  # bytes of framing, keys, an id and an index row


@dataclass
class Plan:
    """A run of one set. Each part is worked out when it is first asked for."""

    run: Run
    name: str
    _unchecked: int = 0
    _imported_bytes: int = 0

    def check(self) -> None:
        """Raise for a wrong path or a taken version, before any model is trained or run."""
        for images in self.run.project.only(self.name).images:
            self.run.images(images)
        version = self.run.project.latents[self.name].version
        if version in self.run.store.releases(self.name).taken():
            self.latents.place()

    @cached_property
    def undecoded(self) -> LazyLatents:
        """The key and the rows that the set would have, if every image decodes."""
        store, project = self.run.store, self.run.project
        spec = project.latents[self.name]
        index = self.run.images(spec.images)
        checkpoint, *text = map(self._checkpoint, spec.encoders)
        encoder = project.encoders[spec.encoder]
        latents = LatentSet.of(store, self.name, spec, checkpoint, encoder, *text)
        recipe = decode.tensors_recipe(project, spec.images, spec.encoder, checkpoint.recipe)
        tensors = PreprocessedTensors(index=index, recipe=recipe.for_pixels(), kept=False)
        return plan_latents(self.run.compute, latents, tensors)

    @cached_property
    def latents(self) -> LazyLatents:
        """The key and the rows that the set would have."""
        lazy, index = self.undecoded, self.undecoded.tensors.index
        if len(reasons := self._try_decoding(lazy)):
            rejected = lazy.rejected_with([reasons])
            if problem := rejections.too_many(index, rejected):
                raise LatentryError(problem)
            lazy.reject(rejected)
        return lazy

    def forecast(self) -> Forecast:
        """Describe the run, or raise the error that it would end with."""
        lazy = self.latents
        self._check_release(placement := lazy.place())
        is_released = placement.existing is not None
        store, settings = self.run.store, settings_of(self.run.project, self.name)
        changed = setting_changes(last_settings(store, self.name, settings), settings)
        harms = []
        if not is_released:
            harms = harmful_changes(store, self.name, lazy.tensors, lazy.contents.rows, changed)
        if harms and not self.run.accept:
            raise HeldError(f"{self.name} would be held.", harms)
        encode = 0 if is_released else len(lazy.missing())
        texts = 0 if is_released else count_texts(lazy.missing_texts())
        packed, per_text = self._images_to_pack(), self._text_bytes()
        per_image = image_bytes(lazy.latents) + _RECORD_OVERHEAD
        written = 0 if is_released else self._rows_to_write(placement)
        return Forecast(
            name=self.name,
            version=placement.version,
            up_to_date=is_released,
            reasons=[*self._reasons(placement), *(f"Accepted: {harm}" for harm in harms)],
            changed_settings=changed,
            images=lazy.tensors.index.count,
            decode=encode if packed is None else packed,
            encode=encode,
            bytes={
                "pixel cache": (packed or 0) * self._pixels.image_bytes,
                "checkpoints": self._imported_bytes,
                "latent cache": encode * per_image + texts * per_text,
                "release": written * (per_image + per_text),
            },
            encode_texts=texts,
            rejected=len(lazy.tensors.rejected),
            unchecked=self._unchecked,
        )

    def _checkpoint(self, encoder: str) -> Checkpoint:
        checkpoint = checked_checkpoint(self.run, encoder, self.run.weights(encoder))
        if isinstance(checkpoint, Checkpoint):
            return checkpoint
        sizes = (len(f) if isinstance(f, bytes) else f.size() for f in checkpoint.files.values())
        self._imported_bytes += sum(sizes)
        version = checkpoint.version or self.run.store.checkpoints(encoder).next_version()
        return checkpoint.draft.model_copy(update={"version": version})

    def _is_new(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.version not in self.run.store.checkpoints(checkpoint.name).versions()

    def _try_decoding(self, lazy: LazyLatents) -> pa.Table:
        """Decode the images that have no latent, and return the reason for each that fails."""
        key, latest = lazy.latents.key, self.run.store.releases(self.name).latest()
        images = lazy.missing()
        if not key.buckets:  # which reject small images, so another key may reject others
            images = without(images, "image", decode.images_of(latest))
        lineage = latest.metadata.lineage.images if latest else None
        tried = images[: TRIAL_IMAGES + (lineage.rejected if lineage else 0)]
        self._unchecked = len(images) - len(tried)
        views = [key.view_names[:1]] * len(tried)
        decoded = lazy.pixels.read_views(lazy.pixels.locate(tried), key, views)
        results = zip(tried["image"].to_pylist(), decoded, strict=True)
        return rejections.notes_table({i: note for i, (frames, note) in results if frames is None})

    def _check_release(self, placement: Placement) -> None:
        """Raise if a file that the run needs is damaged, or if a known finding would block it."""
        store, latents = self.run.store, self.latents.latents
        if release := placement.existing:
            if names := changed_files(store, release):
                raise DamagedError(damage_message(store, release, names))
        else:
            for checkpoint in latents.key.checkpoints:
                if not self._is_new(checkpoint):
                    intact_files(store, store.checkpoints(checkpoint.name), checkpoint)
        judged = (
            findings.apply_thresholds(m, latents.spec.validation) for m in self._known(placement)
        )
        if lines := [f"\n  {f.name}: {f.summary}" for f in judged if f.status == "block"]:
            raise LatentryError(f"{self.name} would fail its validation.{''.join(lines)}")

    def _known(self, placement: Placement) -> list[findings.Measure]:
        """Return the measurements of this content that need no latents, or that a report has."""
        contents, release = self.latents.contents, placement.existing
        last = find_output(self.run.store, [self.name, "validation_report"], Report)
        for report in (release.report() if release else None, last):
            if report and report.content == contents.fingerprint.content:
                return findings.measures_of(report)
        known = [m for m in findings.classes(contents.rows) if isinstance(m, findings.Measure)]
        copies = len(contents.rows) - len(contents.rows["image"].unique())
        summary = f"Identical files, with {counted(copies, 'image')} to drop."
        known.append(findings.Measure("exact_duplicates", copies, summary))
        if placement.previous and (ids := self._changed_ids(placement.previous)).get("removed"):
            known.append(findings.removed_images(ids["removed"], placement.previous.metadata))
        return known

    def _changed_ids(self, previous: Release) -> dict[str, list[str]]:
        with suppress(DamagedError):
            if previous.metadata.lineage.images:
                rows = IndexedRows(previous).columns(changes.COMPARED_COLUMNS)
                index, new = self.latents.tensors.index, self.latents.contents.rows
                excluded = changes.exclusion_hashes(index.excluded)
                return changes.row_changes(rows, new, excluded, index.renamed_classes)
        return {}

    @property
    def _pixels(self) -> PixelSource:
        tensors = self.latents.tensors
        return PixelSource(self.run.store, tensors.index.source, tensors.recipe)

    def _images_to_pack(self) -> int | None:
        """Count the images to decode into the pixel cache. None if pixels are not kept."""
        store, tensors, latents = self.run.store, self.latents.tensors, self.latents.latents
        checkpoint, index = latents.key.checkpoint, tensors.index
        is_training = self._is_new(checkpoint) and latents.encoder.trained_on == index.name
        if not decode.keeps_pixels(index.source, tensors.recipe, is_training):
            return None
        table = without(read_index(store, index, LOCATOR), "id", [n.id for n in tensors.rejected])
        release = decode.release_by(store, self.name, checkpoint)
        return len(decode.images_to_pack(self._pixels, table, [release])[0])

    def _text_bytes(self) -> int:
        """Estimate the bytes of a caption's columns, from the length of some captions."""
        latents, rows = self.latents.latents, self.latents.contents.rows[:TRIAL_IMAGES]
        if not (text := latents.key.text):
            return 0
        lengths = (len(caption.encode()) // _BYTES_PER_TOKEN for caption in captions(rows, text))
        tokens = sum(min(length + 2, text.max_length) for length in lengths)
        return text_bytes(latents, tokens // max(len(rows), 1) + 1)

    def _rows_to_write(self, placement: Placement) -> int:
        latents, contents = self.latents.latents, self.latents.contents
        schema = Schema(features=record_features(latents, contents))
        return len(plan_shards(latents, contents.rows, schema, placement.previous).rows)

    def _reasons(self, placement: Placement) -> list[str]:
        latents, reasons = self.latents.latents, []
        for checkpoint in filter(self._is_new, latents.key.checkpoints):
            is_trained = self.run.project.encoders[checkpoint.name].trained_on
            reasons.append(f"{checkpoint.ref} would be {'trained' if is_trained else 'imported'}.")
        if latents.needs_calibration:
            reasons.append(f"{latents.key.checkpoint.ref} would be calibrated for int8.")
        if not placement.existing:
            reasons += self._changes(placement.previous) or [f"No release of {self.name} matches."]
            releases = self.run.store.releases(self.name)
            reasons += filter(
                None, [releases.repeats_retraction(self.latents.contents.fingerprint)]
            )
        return reasons

    def _changes(self, previous: Release | None) -> list[str]:
        """Describe how the planned set differs from the previous release."""
        if not previous or not previous.metadata.lineage.images:
            return []
        lazy, metadata = self.latents, previous.metadata
        lineage = lineage_of(lazy, None)
        before = changes.encoding_settings(metadata.lineage, metadata.description)
        after = changes.encoding_settings(lineage, lazy.latents.spec.description)
        return changes.Changes(
            old=metadata.ref,
            new="",
            comparable=metadata.fingerprint.key == lazy.latents.key.digest,
            settings=changes.differences(before, after),
            ids=self._changed_ids(previous),
            **changes.explanations(metadata, lazy.tensors.index.labels, lineage),
        ).sentences()
