"""A Piper (VITS) model split into subgraphs, so that audio streams before a sentence is fully decoded.

Only the encoder, from phonemes to the prior, needs the whole sentence. The flow and the vocoder are
convolutional: a chunk that is padded with their receptive field gives the same samples as the whole input.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from onnx.utils import Extractor

from gateway.engines.onnx_graph import create_spinning_session
from gateway.errors import SetupError
from gateway.streams import Pcm

# A frame is 256 samples. Each chunk plays for longer than the next takes to compute. The first is the
# shortest that fills one 80 ms output frame after the resampler's delay.
_INITIAL_CHUNK_START_FRAMES = (0, 11, 40)
_CHUNK_FRAMES_PER_THREAD = 48  # in the later chunks
_RELAXED_CHUNK_FRAMES = 256  # when the stream has audio to play meanwhile
_MAX_THREADS_PER_CHUNK = 4
_MAX_LOOKAHEAD_RECEPTIVE_FIELDS = 16  # how far an `IncrementalOutput` may compute ahead in one run

type Array = np.ndarray[Any, Any]


class ConvSubgraph:
    """A convolutional stage. Its tensors are [1, channels, 1, steps], with a fixed step count per frame."""

    def __init__(self, session: Any, graph: onnx.GraphProto, input_steps_per_frame: int) -> None:
        self._session, self._input_steps = session, input_steps_per_frame
        self._input_names = [value.name for value in graph.input]
        self.receptive_field, self.output_steps = _compute_receptive_field(graph, input_steps_per_frame)

    def run(self, x: Array, speaker_embeddings: list[Array], start: int, end: int) -> Array:
        """Return the output for frames `start` to `end`. `x` begins at frame 0."""
        padded_start, padded_end = max(start - self.receptive_field, 0), end + self.receptive_field
        chunk = x[..., padded_start * self._input_steps : padded_end * self._input_steps]
        inputs = [chunk, *speaker_embeddings, np.ones_like(chunk[:, :1])]  # only the flow takes the mask
        y: Array = self._session.run(None, dict(zip(self._input_names, inputs, strict=False)))[0]
        return y[..., (start - padded_start) * self.output_steps : (end - padded_start) * self.output_steps]


class IncrementalOutput:
    """The output of an intermediate subgraph for one sentence, computed on demand."""

    def __init__(
        self,
        subgraph: ConvSubgraph,
        compute_input: Callable[[int], Array],
        speaker_embeddings: list[Array],
        frame_count: int,
    ) -> None:
        """`compute_input` is the `compute_until` of the previous subgraph."""
        self._subgraph, self._compute_input = subgraph, compute_input
        self._speaker_embeddings, self._frame_count = speaker_embeddings, frame_count
        self._computed_frames = 0
        self._output: Array = np.empty(0)

    def compute_until(self, end: int) -> Array:
        """Return the output from frame 0 to at least frame `end`, or to the end of the sentence."""
        subgraph, start = self._subgraph, self._computed_frames
        if start < min(end, self._frame_count):
            lookahead = min(4 * start, _MAX_LOOKAHEAD_RECEPTIVE_FIELDS * subgraph.receptive_field)
            self._computed_frames = end = min(max(end, start + lookahead), self._frame_count)
            x = self._compute_input(end + subgraph.receptive_field)
            chunk = subgraph.run(x, self._speaker_embeddings, start, end)
            self._output = np.concatenate([self._output, chunk], -1) if start else chunk
        return self._output


class StreamingModel:
    def __init__(self, path: str, providers: list[Any], thread_count: int) -> None:
        model = onnx.load(path)
        durations, mask, speaker_embeddings, split_points = _find_split_points(model.graph)
        for name in (durations, mask, *speaker_embeddings, *split_points):
            model.graph.value_info.append(
                onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            )
        self._is_multi_speaker = bool(speaker_embeddings)
        self._threads_per_chunk = min(thread_count, _MAX_THREADS_PER_CHUNK)
        self._pool = ThreadPoolExecutor(thread_count)

        extract_model = Extractor(model).extract_model
        inputs = [value.name for value in model.graph.input]
        encoder = extract_model(inputs, [split_points[0], durations, *speaker_embeddings])
        self._encoder = create_spinning_session(encoder, thread_count, providers)
        self._subgraphs: list[ConvSubgraph] = []
        for source, target in pairwise(split_points):
            inputs = [source, *speaker_embeddings] if self._subgraphs else [source, *speaker_embeddings, mask]
            submodel = _convert_to_conv2d(extract_model(inputs, [target]))
            input_steps = self._subgraphs[-1].output_steps if self._subgraphs else 1
            # The last subgraph is much faster with one slice per thread than with intra-op threads.
            session = create_spinning_session(
                submodel, 1 if target == split_points[-1] else thread_count, providers
            )
            self._subgraphs.append(ConvSubgraph(session, submodel.graph, input_steps))

    def synthesize(
        self, phoneme_ids: list[int], scales: list[float], speaker_id: int, is_urgent: bool = True
    ) -> tuple[Array, Iterator[Pcm]]:
        """Return the duration of each of `phoneme_ids` in frames, and a lazy iterator of audio chunks."""
        inputs = {
            "input": [phoneme_ids],
            "input_lengths": [len(phoneme_ids)],
            "scales": np.array(scales, np.float32),
        }
        speaker_input = {"sid": [speaker_id]} if self._is_multi_speaker else {}
        prior, durations, *embeddings = self._encoder.run(None, inputs | speaker_input)
        chunks = self._decode_chunks(
            prior[:, :, None], [embedding[..., None] for embedding in embeddings], is_urgent
        )
        return durations.ravel(), chunks

    def _decode_chunks(self, prior: Array, speaker_embeddings: list[Array], is_urgent: bool) -> Iterator[Pcm]:
        *intermediate_subgraphs, last_subgraph = self._subgraphs
        frame_count, thread_count = prior.shape[-1], self._threads_per_chunk

        def get_prior(end: int) -> Array:
            return prior

        compute_input = get_prior
        for subgraph in intermediate_subgraphs:
            output = IncrementalOutput(subgraph, compute_input, speaker_embeddings, frame_count)
            compute_input = output.compute_until
        if is_urgent:
            *starts, last_start = _INITIAL_CHUNK_START_FRAMES
            starts += range(last_start, frame_count, _CHUNK_FRAMES_PER_THREAD * thread_count)
        else:  # fewer chunks have less padding to compute twice
            starts = list(range(0, frame_count, _RELAXED_CHUNK_FRAMES))
            compute_input(frame_count)
        for start, end in pairwise([*(frame for frame in starts if frame < frame_count), frame_count]):
            x = compute_input(end + last_subgraph.receptive_field)
            decode_slice = partial(last_subgraph.run, x, speaker_embeddings)
            bounds = sorted({start + (end - start) * i // thread_count for i in range(thread_count + 1)})
            yield np.concatenate(list(self._pool.map(decode_slice, bounds, bounds[1:])), None)


def _find_split_points(graph: onnx.GraphProto) -> tuple[str, str, list[str], list[str]]:
    """Return the tensor names of the durations, the mask, any speaker embedding, and the subgraph boundaries.

    They are found by structure, because the names differ between exports. The vocoder is split after its
    first stage, which is cheap but has a large receptive field. The costly rest then needs little padding.
    """
    nodes = list(graph.node)
    try:
        noise_index = max(index for index, node in enumerate(nodes) if node.op_type == "RandomNormalLike")
        prior = next(node for node in nodes[noise_index:] if node.op_type == "Add").output[0]
        durations = next(node for node in nodes if node.op_type == "Ceil").output[0]
        latent = next(node for node in nodes if "dec.conv_pre.weight" in node.input).input[0]
        mask = next(node for node in nodes if latent in node.output and node.op_type == "Mul").input[1]
        first_stage = [node for node in nodes if node.op_type == "ConvTranspose"][1].input[0]
        samples = next(node for node in reversed(nodes) if node.op_type == "Tanh").output[0]
    except (StopIteration, ValueError, IndexError) as error:
        raise SetupError("the file is not a Piper (VITS) voice") from error
    lookups = {node.output[0] for node in nodes if node.op_type == "Gather" and node.input[1] == "sid"}
    embeddings = [
        node.output[0] for node in nodes if node.op_type == "Unsqueeze" and node.input[0] in lookups
    ]
    return durations, mask, embeddings, [prior, latent, first_stage, samples]


def _convert_to_conv2d(model: onnx.ModelProto) -> onnx.ModelProto:
    """Give every tensor a height of 1, because ONNX Runtime has fast kernels only for 2D convolutions."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type in ("Conv", "ConvTranspose"):
            weights[node.input[1]].dims.insert(2, 1)
            for attribute in node.attribute:
                if attribute.name == "pads":
                    attribute.ints[:] = [0, attribute.ints[0], 0, attribute.ints[1]]
                elif attribute.name in ("dilations", "strides", "kernel_shape"):
                    attribute.ints.insert(0, 1)
    del model.graph.value_info[:]
    return model


def _compute_receptive_field(graph: onnx.GraphProto, input_steps_per_frame: int) -> tuple[int, int]:
    """Return the receptive field in frames on each side, and the output's steps per frame."""
    receptive_fields, steps_per_frame = {graph.input[0].name: 0.0}, input_steps_per_frame
    for node in graph.node:
        if input_fields := [receptive_fields[name] for name in node.input if name in receptive_fields]:
            attributes = {attribute.name: attribute.ints for attribute in node.attribute}
            if node.op_type == "ConvTranspose":
                steps_per_frame *= attributes["strides"][-1]
            padding = attributes["pads"][-1] if node.op_type in ("Conv", "ConvTranspose") else 0
            receptive_fields |= dict.fromkeys(node.output, max(input_fields) + padding / steps_per_frame)
    return math.ceil(receptive_fields[graph.output[0].name]), steps_per_frame
