"""Load a stored checkpoint in its own framework, and check it against its probe outputs."""

from latentry.encoders.backend import LoadOptions
from latentry.encoders.backends import backend_for
from latentry.encoders.batching import Encoder, LoadedModel
from latentry.encoders.huggingface.captions import TextModel
from latentry.encoders.model_cache import cache_model, cached_model
from latentry.encoders.probe import LOAD_TOLERANCE, PROBE_FILE, TOLERANCES, matches, run_probe
from latentry.errors import LatentryError
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.latent_key import TextKey
from latentry.store.layout import Store
from latentry.store.verification import intact_files


def load_model(
    store: Store, checkpoint: Checkpoint, options: LoadOptions, batch_size: int | None = None
) -> LoadedModel:
    checkpoint.check_runnable()
    if not (model := cached_model(checkpoint, options)):
        checkpoints = store.checkpoints(checkpoint.name)
        expected = intact_files(store, checkpoints, checkpoint)[PROBE_FILE].read()
        with checkpoints.local(checkpoint, is_checked=True) as folder:
            model = backend_for(checkpoint.kind).load(checkpoint, folder, options)
        tolerance = max(LOAD_TOLERANCE, TOLERANCES[options.precision])
        outputs = run_probe(Encoder(model, checkpoint.recipe, batch_size))
        if not matches(outputs, expected, tolerance):
            raise LatentryError(
                f"The encoder's outputs on the probe batch differ from those of {checkpoint.ref}. "
                "Check that this machine has the same weights and libraries."
            )
        cache_model(checkpoint, options, model)
    return model


def load_text_model(store: Store, key: TextKey) -> TextModel:
    model = load_model(store, key.checkpoint, LoadOptions(precision=key.precision))
    assert isinstance(model, TextModel)
    return model
