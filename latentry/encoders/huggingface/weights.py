"""Read a model's weight files, and convert pickled ones to safetensors."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from latentry.encoders.huggingface.adapters import adapter_settings
from latentry.encoders.huggingface.repository import ADAPTER, PICKLES, WEIGHTS
from latentry.encoders.probe import PROBE_FILE
from latentry.errors import SpecError
from latentry.support.digests import digest_arrays
from latentry.support.imports import import_extra, import_torch
from latentry.support.messages import first_line

Readers = dict[str, Callable[[], NDArray[Any]]]


@contextmanager
def open_weights(folder: Path) -> Iterator[Readers]:
    """Yield a function for each tensor that reads it. Errors in the block are the files' fault."""
    import ml_dtypes  # noqa: F401  (adds bfloat16 to numpy, which safetensors needs)

    try:
        with ExitStack() as stack:
            paths = sorted(set(folder.glob("*.safetensors")) - {folder / PROBE_FILE})
            files = [stack.enter_context(safe_open(path, "numpy")) for path in paths]
            yield {name: partial(f.get_tensor, name) for f in files for name in f.offset_keys()}
    except SpecError:
        raise
    except KeyError as error:
        raise SpecError(f"The model lacks {error}, so it is damaged or unsupported.") from None
    except (SafetensorError, ValueError, TypeError, IndexError) as error:
        raise SpecError(f"The model's files are damaged: {first_line(error)}") from None


def weights_digest(folder: Path) -> list[object]:
    """Return what identifies the tensors, whatever files they are in, and any adapter."""
    with open_weights(folder) as tensors:
        names = sorted(tensors)
        own: list[object] = [digest_arrays(tensors[name]() for name in names), names]
    settings = adapter_settings(folder)
    return own if settings is None else [*own, settings, *weights_digest(folder / ADAPTER)]


def differs_from(folder: Path, base: Path) -> bool:
    """Return whether a model has a matrix that its base lacks, of a shape that its base has."""

    def matrices(path: Path) -> dict[str, tuple[int, ...]]:
        with open_weights(path) as tensors:
            arrays = (read() for read in tensors.values())
            return {digest_arrays([x.astype("float32")]): x.shape for x in arrays if x.ndim == 2}

    known = matrices(base)
    return any(x not in known and shape in known.values() for x, shape in matrices(folder).items())


def convert_pickles(folder: Path) -> None:
    """Replace pickled weights by safetensors, so that no one who uses the store unpickles them."""
    for subfolder in filter(Path.is_dir, folder.iterdir()):
        convert_pickles(subfolder)
    if not (pickles := sorted(folder.glob("*.bin"))):
        return
    torch = import_torch("Reading pickled weights")
    if torch.__version__ < "2.6":
        raise SpecError("Before PyTorch 2.6, weights_only could still run code. Upgrade PyTorch.")
    tensors: dict[str, Any] = {}
    for path in pickles:
        try:
            loaded = torch.load(path, map_location="cpu", weights_only=True)
            # safetensors refuses tensors that share memory, as tied weights do.
            tensors |= {name: value.contiguous().clone() for name, value in loaded.items()}
        except (UnpicklingError, RuntimeError, EOFError, OSError, AttributeError):
            raise SpecError(
                f"The model's {path.name} is damaged, or holds more than tensors by name. "
                "Save the model again with save_pretrained."
            ) from None
        path.unlink()
    for index in folder.glob("*.bin.index.json"):
        index.unlink()
    stems = {safe: pickled.removesuffix(".bin") for safe, pickled in PICKLES.items()}
    name = next((safe for safe in stems if pickles[0].name.startswith(stems[safe])), WEIGHTS)
    safetensors = import_extra("safetensors.torch", "torch", "Reading pickled weights")
    safetensors.save_file(tensors, folder / name, {"format": "pt"})
