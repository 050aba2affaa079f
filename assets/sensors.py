"""The sensor that updates a set with `auto_update: true`."""

from typing import Any

import dagster as dg

from latentry.encoders.backends import observe
from latentry.pipeline.raw_images import index_images
from latentry.schemas import Project
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.support.digests import digest_values


def update_sensor(project: Project, name: str, job: Any, store: Store) -> dg.SensorDefinition:
    one_set = project.only(name)
    spec = one_set.latents[name]
    encoder = one_set.encoders[spec.encoder]

    @dg.sensor(
        name=f"{name}_auto_update",
        job=job,
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def auto_update(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Run the set's job when its images, its weights or its spec have changed."""
        with running(store):
            images = index_images(store, spec.images, one_set.images[spec.images]).digest
            weights = not encoder.trained_on and observe(store, spec.encoder, encoder).digest
        if (state := digest_values(images, weights, one_set)) == context.cursor:
            return dg.SensorResult(skip_reason="Nothing has changed.")
        return dg.SensorResult(run_requests=[dg.RunRequest()], cursor=state)

    return auto_update
