"""One CPU memory arena for the ONNX Runtime sessions of a process, which can shrink while they are idle."""

from typing import Any

import numpy as np
import onnxruntime

from gateway.engines.cuda_probe_onnx import PROBE_MODEL

_shrink_session: Any = None


def use_shared_arena(options: Any) -> None:
    """A session's own arena keeps the size of its largest run, and only another run could shrink it."""
    global _shrink_session
    options.add_session_config_entry("session.use_env_allocators", "1")
    if _shrink_session is None:
        _shrink_session = _register_arena()
        shrink_shared_arena()  # the first region is never freed, so this small run must create it


def shrink_shared_arena() -> None:
    """Free the regions that hold no tensor. It is safe during other runs."""
    if _shrink_session is not None:
        run_options = onnxruntime.RunOptions()
        run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        _shrink_session.run(None, {"x": np.ones((1, 1, 2, 2), np.float32)}, run_options)


def _register_arena() -> Any:
    """Return a trivial session on the new arena, since an arena shrinks only at the end of a run."""
    memory_info = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(memory_info, onnxruntime.OrtArenaCfg({}))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.use_env_allocators", "1")
    return onnxruntime.InferenceSession(PROBE_MODEL, options, ["CPUExecutionProvider"])
