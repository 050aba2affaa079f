"""Encode text with the text tower of an image-text model, such as CLIP or SigLIP."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from latentry.encoders.batching import Outputs
from latentry.encoders.huggingface import library
from latentry.encoders.torch_model import inference
from latentry.errors import LatentryError, SpecError
from latentry.support.messages import counted
from latentry.support.progress import log

EncodeText = Callable[[list[str], str], Outputs]  # takes texts and a precision


def with_tokenizer(
    load: Callable[[], Any], encode: Callable[[Any, list[str], str], Outputs]
) -> EncodeText:
    """Load a tokenizer and pass it to `encode`. A bad one is an error only once text is encoded."""
    try:
        return partial(encode, load())
    except SpecError as error:
        problem = str(error)

    def refuse(texts: list[str], precision: str) -> Outputs:
        raise LatentryError(
            f"{problem} Save one beside it, and set a new encoder version: no image is encoded "
            "again."
        )

    return refuse


def warn_of_truncation(count: int, length: int) -> None:
    if count:
        log.warning(f"Cut {counted(count, 'text')} to the model's limit of {length} tokens.")


def text_encoder(model: Any, folder: Path) -> EncodeText:
    def encode(tokenizer: Any, texts: list[str], precision: str) -> Outputs:
        if tokenizer.init_kwargs.get("do_lower_case"):  # SigLIP 2's tokenizer does not act on it
            texts = [text.lower() for text in texts]
        length = min(tokenizer.model_max_length, model.config.text_config.max_position_embeddings)
        ids = tokenizer(texts, verbose=False)["input_ids"]
        warn_of_truncation(sum(len(row) > length for row in ids), length)
        # SigLIP pools its last position, so it needs the padding that it was trained with.
        inputs = tokenizer(
            texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        with inference(model, precision):
            pooled = model.get_text_features(**inputs.to(model.device)).pooler_output
            pooled = pooled[:, 0] if pooled.ndim == 3 else pooled  # FLAVA projects every token
            return {"pooled": pooled.float().cpu().numpy()}

    return with_tokenizer(partial(library.load_tokenizer, folder), encode)
