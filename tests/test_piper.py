"""The default voice on the Py routes, and Piper."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from gateway.config.modules.piper import PiperConfig
from gateway.engines.piper.engine import Piper
from gateway.engines.piper.streaming_model import StreamingModel
from gateway.streams import Audio, StreamOptions
from testing.kyutai import (
    ASR_PATH,
    FRAME_SAMPLES,
    SAMPLE_RATE,
    TTS_PATH,
    count_word_errors,
    decode_audio,
    encode_audio,
    extract_audio,
    extract_text,
    filter_by_type,
    normalize_transcript,
    pack_message,
    receive_message,
    stream_text,
)
from tests.conftest import PIPER_VOICE_FILE, SENTENCE
from tests.engines.conftest import ENGINE_CONTEXT


def transcribe_audio(worker, pcm):
    return normalize_transcript(extract_text(worker.http.post(ASR_PATH, content=encode_audio(pcm)).json()))


@pytest.mark.parametrize("voice", ["heart", "ljspeech"])
def test_streamed_words_give_timestamps_and_whole_frames(worker, voice):
    text = "Dr. Smith paid $3.50 for a cup of the tea in 2024 — twice. Was it good?"
    messages = stream_text(worker, text, voice=voice)
    assert messages[0] == {"type": "Ready"}
    assert {len(message["pcm"]) for message in filter_by_type(messages, "Audio")} == {FRAME_SAMPLES}
    words = filter_by_type(messages, "Text")
    assert [word["text"] for word in words] == text.split()
    times = [word[key] for word in words for key in ("start_s", "stop_s")]
    assert times == sorted(times)
    assert 0 <= len(extract_audio(messages)) / SAMPLE_RATE - times[-1] < 0.7
    durations = {word["text"]: word["stop_s"] - word["start_s"] for word in words}
    assert durations["—"] == 0 < durations["a"] < durations["Smith"] < durations["2024"]


@pytest.mark.parametrize("format", ["Pcm", "OggOpus", "OggOpusMessagePack"])
def test_each_format_is_intelligible(worker, format):
    messages = stream_text(worker, SENTENCE, format=format)
    if format == "Pcm":
        assert {len(message) for message in messages} == {4 * FRAME_SAMPLES}
        pcm = np.frombuffer(b"".join(messages), "<f4")
    elif format == "OggOpus":
        pcm = decode_audio(b"".join(messages))
    else:
        pages = [message["data"] for message in filter_by_type(messages, "OggOpus")]
        assert {type(page) for page in pages} == {list}
        pcm = decode_audio(b"".join(map(bytes, pages)))
    assert count_word_errors(SENTENCE, transcribe_audio(worker, pcm)) <= 2


def test_post_streams_a_wav(worker):
    response = worker.http.post(TTS_PATH, json={"text": SENTENCE, "voice": "ljspeech"})
    assert response.headers["content-type"] == "audio/wav"
    assert response.content[4:8] == response.content[40:44] == b"\xff" * 4
    assert count_word_errors(SENTENCE, transcribe_audio(worker, decode_audio(response.content))) <= 2


@pytest.mark.parametrize("text", ["Hello there.", "no full stop comes"])
def test_audio_starts_before_end_of_input(worker, text):
    with connect(worker.get_websocket_url(TTS_PATH, format="PcmMessagePack")) as websocket:
        websocket.send(text)
        while receive_message(websocket, timeout=30)["type"] != "Audio":
            pass
        websocket.send(b"\0")
        list(websocket)
        assert websocket.close_code == 1000


def test_a_break_tag_inserts_silence(worker):
    with connect(worker.get_websocket_url(TTS_PATH, format="PcmMessagePack"), max_queue=None) as websocket:
        websocket.send('One <break time="1.5s"/> two')
        websocket.send(pack_message("Eos"))
        messages = [receive_message(websocket)]
        while len(filter_by_type(messages, "Text")) < 3 or messages[-1]["type"] != "Audio":
            messages.append(receive_message(websocket))
    _, pause, next_word = filter_by_type(messages, "Text")
    assert pause["text"] == '<break time="1.50s">'
    assert pause["stop_s"] - pause["start_s"] == pytest.approx(1.5, abs=0.002)
    assert next_word["start_s"] >= pause["stop_s"]
    assert not extract_audio(messages)[int((pause["start_s"] + 0.05) * SAMPLE_RATE) :][:SAMPLE_RATE].any()


@pytest.mark.parametrize("text", ["", "...", "\x00\x01"])
def test_unpronounceable_text_gives_no_audio(worker, text):
    assert filter_by_type(stream_text(worker, text), "Audio") == []
    assert len(worker.http.post(TTS_PATH, json={"text": text}).content) == 44


def test_phoneme_brackets_and_control_characters_are_ignored(worker):
    pcm = decode_audio(
        worker.http.post(
            TTS_PATH, json={"text": "The [[children]] walked\x00 to the market.", "voice": "ljspeech"}
        ).content
    )
    assert count_word_errors("the children walked to the market", transcribe_audio(worker, pcm)) <= 1


def test_an_unknown_voice_is_rejected_with_close_matches(worker):
    with connect(worker.get_websocket_url(TTS_PATH, format="PcmMessagePack", voice="ljspeach")) as websocket:
        assert receive_message(websocket) == {
            "type": "Error",
            "message": "unknown voice 'ljspeach'; close matches: ljspeech",
        }
    with (
        connect(worker.get_websocket_url(TTS_PATH, voice="ljspeach")) as websocket,
        pytest.raises(ConnectionClosedError, match="ljspeech"),
    ):
        websocket.recv()
    assert worker.http.post(TTS_PATH, json={"text": "Hi", "voice": "x"}).status_code == 400


def test_a_speaker_embedding_is_rejected(worker):
    with connect(worker.get_websocket_url(TTS_PATH, format="PcmMessagePack")) as websocket:
        websocket.send(pack_message("Voice", embeddings=[0.0] * 4, shape=[1, 2, 2]))
        assert receive_message(websocket) == {"type": "Ready"}
        assert "cannot take a voice embedding" in receive_message(websocket)["message"]


def test_catalog_names_expand_to_the_paths_in_the_catalog():
    catalog = json.loads(Path(hf_hub_download("rhasspy/piper-voices", "voices.json")).read_text())
    config = PiperConfig(type="Piper", path="/", voices=list(catalog))
    assert config.voices == {
        name: "hf://rhasspy/piper-voices/" + next(path for path in entry["files"] if path.endswith(".onnx"))
        for name, entry in catalog.items()
    }


def test_gain_is_calibrated_for_a_voice_whose_phonemizer_drops_digits(tmp_path):
    path = hf_hub_download("rhasspy/piper-voices", PIPER_VOICE_FILE)
    config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{PIPER_VOICE_FILE}.json")).read_text())
    id_map = {phoneme: ids for phoneme, ids in config["phoneme_id_map"].items() if not phoneme.isdigit()}
    (tmp_path / "raw.onnx").symlink_to(path)
    (tmp_path / "raw.onnx.json").write_text(
        json.dumps(config | {"phoneme_type": "text", "phoneme_id_map": id_map})
    )
    engine = Piper(
        PiperConfig(type="Piper", path="/", voices={"raw": str(tmp_path / "raw.onnx")}), ENGINE_CONTEXT
    )
    events = engine.create_session(StreamOptions(voice="raw"))(
        ["ðə", "tʃˈɪldɹən", "wˈɔːkt", "tə", "ðə", "mˈɑːɹkɪt."]
    )
    peak = max(np.abs(event.pcm).max() for event in events if isinstance(event, Audio))
    assert 0.2 < peak < 1


def save_multi_speaker_model(path, output_path):
    """Add a table of two speaker embeddings that conditions the vocoder, as in multi-speaker voices."""
    model, rng = onnx.load(path), np.random.default_rng(0)
    graph, make_node = model.graph, onnx.helper.make_node
    index, conv_pre = next(
        (index, node) for index, node in enumerate(graph.node) if "dec.conv_pre.weight" in node.input
    )
    # In a voice with one speaker, the exporter gives that input's name to the phoneme embeddings.
    next(tensor for tensor in graph.initializer if tensor.name == "sid").name = "phonemes"
    next(node for node in graph.node if "sid" in node.input).input[0] = "phonemes"
    tensors = {"table": rng.normal(size=(2, 4)), "cond": rng.normal(0, 0.1, (256, 4, 1))}
    tensors = {name: array.astype(np.float32) for name, array in tensors.items()} | {"last": np.array([-1])}
    graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in tensors.items())
    graph.input.append(onnx.helper.make_tensor_value_info("sid", onnx.TensorProto.INT64, [1]))
    new_nodes = [
        make_node("Gather", ["table", "sid"], ["row"]),
        make_node("Unsqueeze", ["row", "last"], ["speaker"]),
        make_node("Conv", ["speaker", "cond"], ["shift"], kernel_shape=[1], pads=[0, 0]),
        make_node("Add", ["unshifted", "shift"], conv_pre.output),
    ]
    conv_pre.output[0] = "unshifted"
    for node in reversed(new_nodes):
        graph.node.insert(index + 1, node)
    onnx.save(model, output_path)
    return str(output_path)


@pytest.mark.parametrize(
    ("voice", "speaker"), [("en_US-ljspeech-medium", 0), ("en_US-ljspeech-medium", 1), ("en_GB-cori-high", 0)]
)
def test_chunked_output_matches_the_unsplit_model(tmp_path, voice, speaker):
    path = hf_hub_download("rhasspy/piper-voices", f"en/{voice.replace('-', '/')}/{voice}.onnx")
    phoneme_ids = [
        1,
        0,
        *(token for phoneme in np.random.default_rng(0).integers(14, 60, 50) for token in (phoneme, 0)),
        2,
    ]
    inputs = {
        "input": [phoneme_ids],
        "input_lengths": [len(phoneme_ids)],
        "scales": np.array([0, 1, 0], np.float32),
    }
    if speaker:
        path, inputs["sid"] = save_multi_speaker_model(path, tmp_path / "two.onnx"), [speaker]
    expected = onnxruntime.InferenceSession(path).run(None, inputs)[0].ravel()
    model = StreamingModel(path, ["CPUExecutionProvider"], 3)
    _, relaxed_chunks = model.synthesize(phoneme_ids, [0, 1, 0], speaker, is_urgent=False)
    np.testing.assert_allclose(np.concatenate(list(relaxed_chunks)), expected, atol=1e-4)
    durations, chunks = model.synthesize(phoneme_ids, [0, 1, 0], speaker)
    chunks = list(chunks)
    assert len(chunks[0]) < len(expected) / 10
    assert durations.sum() * 256 == len(expected)
    np.testing.assert_allclose(np.concatenate(chunks), expected, atol=1e-4)
