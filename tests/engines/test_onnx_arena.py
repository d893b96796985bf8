import numpy as np
import psutil
from onnx import TensorProto

from gateway.engines.onnx_arena import shrink_shared_arena
from gateway.engines.onnx_graph import GraphBuilder
from gateway.utils.memory import release_unused_memory

TENSOR_BYTES = 2**27


def test_shrinking_returns_the_memory_of_a_large_run_and_keeps_the_session_usable():
    graph = GraphBuilder()
    values = graph.add_node("Expand", np.float32(1), graph.add_input("shape", TensorProto.INT64))
    session = graph.create_session([graph.add_node("ReduceMax", values)], thread_count=1)
    inputs = {"shape": np.array([TENSOR_BYTES // 4])}
    session.run(None, inputs)
    release_unused_memory()
    resident_bytes = psutil.Process().memory_info().rss
    shrink_shared_arena()
    release_unused_memory()
    assert resident_bytes - psutil.Process().memory_info().rss > 0.9 * TENSOR_BYTES
    assert session.run(None, inputs)[0].tolist() == [1]
