"""Encode text with the text tower of an image-text model, such as CLIP or SigLIP."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from latentry.encoders.batching import Outputs
from latentry.encoders.huggingface import library
from latentry.encoders.torch_model import inference
from latentry.errors import LatentryError, SpecError
from latentry.support.messages import counted
from latentry.support.progress import log


def text_encoder(model: Any, folder: Path) -> Callable[[list[str], str], Outputs]:
    """Return a function of texts and a precision. A bad tokenizer is an error only once it runs."""
    tokenizer, problem = None, ""
    try:
        tokenizer = library.load_tokenizer(folder)
    except SpecError as error:
        problem = str(error)

    def encode(texts: list[str], precision: str) -> Outputs:
        if tokenizer is None:
            raise LatentryError(f"{problem} {library.NEW_TOKENIZER}")
        if tokenizer.init_kwargs.get("do_lower_case"):  # SigLIP 2's tokenizer does not act on it
            texts = [text.lower() for text in texts]
        length = min(tokenizer.model_max_length, model.config.text_config.max_position_embeddings)
        ids = tokenizer(texts, verbose=False)["input_ids"]
        if long := sum(len(row) > length for row in ids):
            log.warning(f"Cut {counted(long, 'text')} to the model's limit of {length} tokens.")
        # SigLIP pools its last position, so it needs the padding that it was trained with.
        inputs = tokenizer(
            texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        with inference(model, precision):
            pooled = model.get_text_features(**inputs.to(model.device)).pooler_output
            pooled = pooled[:, 0] if pooled.ndim == 3 else pooled  # FLAVA projects every token
            return {"pooled": pooled.float().cpu().numpy()}

    return encode
