"""Disables the usage reporting of third-party libraries, in this process and its child processes."""

import os
import sys


def disable_library_telemetry() -> None:
    """Set the opt-out variables, which each library reads once, when it is imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # also covers hf_xet, transformers and kernels
    # A host program may have imported these libraries before this package.
    if hub_constants := sys.modules.get("huggingface_hub.constants"):
        vars(hub_constants)["HF_HUB_DISABLE_TELEMETRY"] = True
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()  # cannot undo the device id and event of its import
