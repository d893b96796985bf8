"""A minimal client for /v1/tts/stream."""

import base64
import json
import struct
from collections import defaultdict


def send_message(socket, message_type, context_id, **fields):
    socket.send(json.dumps({"type": message_type, "context_id": context_id, **fields}))


def receive_message(socket):
    data = socket.recv(60)
    if isinstance(data, bytes):
        audio_offset = 4 + struct.unpack_from("<I", data)[0]
        return {
            "type": "audio",
            "context_id": data[4:audio_offset].decode(),
            "audio": data[audio_offset:],
            "binary": True,
        }
    message = json.loads(data)
    return message | {"audio": base64.b64decode(message["audio"])} if "audio" in message else message


def collect_contexts(socket, final_count):
    """Group messages by context until `final_count` ends or errors arrive. Assert that nothing follows."""
    contexts = defaultdict(list)
    while final_count:
        message = receive_message(socket)
        contexts[message["context_id"]].append(message)
        final_count -= message["type"] != "audio"
    send_message(socket, "ping", "last")
    assert receive_message(socket) == {"type": "pong", "context_id": "last"}
    return contexts
