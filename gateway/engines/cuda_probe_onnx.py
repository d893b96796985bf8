"""A program that exits with status 0 if ONNX Runtime can run a model on CUDA device `argv[1]`."""

import sys
from typing import Any

import numpy as np
import onnxruntime

CUDA_PROVIDER = "CUDAExecutionProvider"
# c = Conv(x, x), y = MatMul(c, c), for x of float32 [1, 1, 2, 2]: Conv needs cuDNN, and MatMul cuBLAS.
# It is serialized because the `onnx` package is optional.
PROBE_MODEL = bytes.fromhex(
    "08083a690a110a01780a01781201632204436f6e763a000a130a01630a016312017922064d61744d756c3a00120570726f62"
    "655a1b0a017812160a14080112100a0208010a0208010a0208020a020802621b0a017912160a14080112100a0208010a0208"
    "010a0208010a02080142040a00100d"
)


def build_cuda_provider(device_index: int) -> tuple[str, dict[str, Any]]:
    return CUDA_PROVIDER, {"device_id": device_index, "cudnn_conv_algo_search": "HEURISTIC"}


def run_probe(device_index: int) -> None:
    onnxruntime.preload_dlls()  # finds CUDA libraries that pip installed
    providers = [build_cuda_provider(device_index)]
    session = onnxruntime.InferenceSession(PROBE_MODEL, providers=providers, enable_fallback=False)
    # When the provider's library does not load, ONNX Runtime uses the CPU and raises nothing.
    if CUDA_PROVIDER not in session.get_providers():
        raise RuntimeError(f"{CUDA_PROVIDER} did not load")
    session.run(None, {"x": np.ones((1, 1, 2, 2), np.float32)})


if __name__ == "__main__":
    try:
        run_probe(int(sys.argv[1]))
    except Exception as error:  # ONNX Runtime's exceptions have no other common base class
        sys.exit(str(error))
