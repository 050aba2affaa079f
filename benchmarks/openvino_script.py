"""OpenVINO's own float32 pipeline for DINOv2, as a peer.

python -m benchmarks.openvino_script               converts the model, once
python -m benchmarks.openvino_script FOLDER FILE   saves the folder's vectors
"""

import os
import sys
from pathlib import Path

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import numpy as np
import openvino as ov
from PIL import Image

from benchmarks.files import REPOS

MODEL = "peer.xml"
MEAN, STD = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None] * 255


def convert() -> None:
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(REPOS["dinov2"]).eval()
    example = torch.zeros(1, 3, 224, 224)
    converted = ov.convert_model(torch.export.export(model, (example,)), input=[example.shape])
    ov.save_model(converted, MODEL, compress_to_fp16=False)


def pixels(path: Path) -> np.ndarray:
    image = Image.open(path).convert("RGB")
    width, height = (int(256 * side / min(image.size)) for side in image.size)
    left, top = (width - 224) // 2, (height - 224) // 2
    cropped = image.resize((width, height), Image.BICUBIC).crop((left, top, left + 224, top + 224))
    return ((np.asarray(cropped).transpose(2, 0, 1) - MEAN) / STD)[None]


def encode(paths: list[Path]) -> np.ndarray:
    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
    queue = ov.AsyncInferQueue(ov.compile_model(MODEL, "CPU", settings))
    vectors = np.empty((len(paths), 384), np.float32)

    def keep(request: ov.InferRequest, row: int) -> None:
        vectors[row] = request.get_output_tensor(1).data

    queue.set_callback(keep)
    for row, path in enumerate(paths):
        queue.start_async([pixels(path)], row)
    queue.wait_all()
    return vectors


if sys.argv[1:]:
    np.save(sys.argv[2], encode(sorted(Path(sys.argv[1]).iterdir())))
else:
    convert()
