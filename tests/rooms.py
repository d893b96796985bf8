"""Clients for the producer and listener WebSockets of Mimi rooms."""

import struct

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from websockets.sync.client import connect

from gateway.nn.checkpoints import load_mimi
from gateway.nn.mimi import MimiEncoder
from testing.kyutai import FRAME_SAMPLES, make_silence

SEND_PATH, RECV_PATH = "/api/mimi/send", "/api/mimi/recv"


def pack_codes(codes):
    return b"\x09" + struct.pack(f"<{len(codes)}I", *codes)


def encode_frames(speech):
    """Return a codes message for each frame. tests/nn checks this encoder against moshi's."""
    weights = load_mimi(hf_hub_download("kyutai/mimi", "model.safetensors"))
    encoder = MimiEncoder(weights, slot_count=1, codebook_count=8, device=torch.device("cpu"))
    pcm = torch.from_numpy(np.concatenate([make_silence(0.16), speech, make_silence(0.16)])).view(
        -1, 1, FRAME_SAMPLES
    )
    return [pack_codes(encoder.step([0], frame)[0].tolist()) for frame in pcm]


def connect_producer(worker, room="lobby"):
    return connect(worker.get_websocket_url(SEND_PATH, room_id=room))


def connect_listener(stack, worker):
    listener = stack.enter_context(connect(worker.get_websocket_url(RECV_PATH), max_queue=None))
    assert listener.recv(10) == bytes(9)
    return listener


def receive_until_text(listener, text):
    """Return the Ogg bytes that arrive before the text message `text`."""
    ogg = b""
    while (message := listener.recv(30)) != b"\x02" + text.encode():
        ogg += message[1:] if message[0] == 1 else b""
    return ogg


def receive_error(websocket):
    message = websocket.recv(10)
    assert list(websocket) == []  # raises unless the close is clean
    assert message[0] == 5
    return message[1:].decode()
