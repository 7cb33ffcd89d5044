"""What the comparisons share: ONNX Runtime's model, and finding Millstream's programs."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt

sys.path.append(str(Path(__file__).resolve().parents[2] / "compare"))
from programs import build as build
from programs import require as require

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
TOLERANCE, HALF_TOLERANCE = 1e-4, 2e-3

Embeddings = npt.NDArray[np.float32]
Ids = npt.NDArray[np.int64]


def onnx_runtime(threads: int) -> Callable[[Ids], Embeddings]:
    """ONNX Runtime's embeddings for texts of one length, on that many of the CPU's threads."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    path = hf_hub_download(ONNX_MODEL, "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def embed(ids: Ids) -> Embeddings:
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        mean = session.run(None, inputs)[0].mean(axis=1)
        return np.asarray(mean / np.linalg.norm(mean, axis=1, keepdims=True), np.float32)

    return embed


def as_embeddings(rows: Sequence[Sequence[float]]) -> Embeddings:
    """Parsed JSON as the 32-bit numbers that were printed."""
    return np.array(rows, np.float32)


def difference(found: Embeddings, wanted: Embeddings, half: bool = False) -> float:
    """The largest difference in any feature. It ends the program unless that is small enough."""
    require(found.shape == wanted.shape, f"the shape is {found.shape}, not {wanted.shape}")
    largest = float(np.abs(found - wanted).max())
    require(
        largest <= (HALF_TOLERANCE if half else TOLERANCE), f"the embeddings differ by {largest}"
    )
    return largest
