"""Uploaded voices in a shared data_dir. The model is tiny and random, so voices only differ as noise."""

import numpy as np
from websockets.sync.client import connect

from testing.kyutai import encode_audio, extract_audio, receive_all
from testing.tiny_kyutai import generate_test_audio

VOICES_PATH = "/v1/audio/voices"


def upload_voice(replica, seed, **fields):
    clip = {"ref_audio": ("clip.wav", encode_audio(generate_test_audio(3, seed)))}
    return replica.http.post(VOICES_PATH, data={"model": "tts", "voice_id": "ann", **fields}, files=clip)


def post_speech(replica):
    return replica.http.post("/v1/audio/speech", json={"model": "tts", "voice": "ann", "input": "a b"})


def synthesize_seeded(replica):
    url = replica.get_websocket_url("/api/tts_tiny_streaming", voice="ann", seed=1, format="PcmMessagePack")
    with connect(url, max_queue=None) as socket:
        socket.send("a b")
        socket.send(b"\0")
        return extract_audio(receive_all(socket))


def is_voice_listed(replica):
    return "ann" in [voice["id"] for voice in replica.http.get(VOICES_PATH).json()["voices"]]


def test_voice_changes_apply_on_other_replicas_from_the_next_request(replicas):
    replica_a, replica_b = replicas
    assert "unknown voice 'ann'" in post_speech(replica_b).json()["error"]["message"]
    upload_voice(replica_a, seed=1).raise_for_status()
    assert post_speech(replica_b).status_code == 200
    assert is_voice_listed(replica_b) and upload_voice(replica_b, seed=2).status_code == 409
    original_pcm = synthesize_seeded(replica_b)
    assert len(original_pcm) and np.array_equal(original_pcm, synthesize_seeded(replica_a))

    upload_voice(replica_b, seed=2, replace="true").raise_for_status()
    replaced_pcm = synthesize_seeded(replica_a)
    assert np.array_equal(replaced_pcm, synthesize_seeded(replica_b))
    assert not np.array_equal(original_pcm, replaced_pcm)

    replica_a.http.delete(f"{VOICES_PATH}/ann").raise_for_status()
    assert "unknown voice 'ann'" in post_speech(replica_b).json()["error"]["message"]
    assert not is_voice_listed(replica_b)
