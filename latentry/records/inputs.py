"""Takes data in whatever form users hold it."""

from typing import Any

import numpy as np

from latentry.records.leaves import numpy_dtype


def to_array(value: Any) -> Any:
    """A TensorFlow, JAX or PyTorch tensor as a numpy array with the same bits."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # which PyTorch cannot hand to numpy itself
            return value.float().numpy().astype(numpy_dtype("bfloat16"))
    return np.asarray(value) if hasattr(value, "__array__") or isinstance(value, list) else value
