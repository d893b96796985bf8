"""Pins the names, fields and signatures of `gateway.client` on which users' programs depend."""

import inspect
from dataclasses import fields

import pytest

from gateway import client

DATACLASS_FIELDS = {
    "Audio": "pcm",
    "Health": "status ready modules raw",
    "Mark": "id",
    "ModuleHealth": "type task state routes used_slots total_slots waiting details",
    "Opus": "pages",
    "Partial": "text words",
    "Room": "id listeners producer",
    "Segment": "text start stop language",
    "Spoken": "text start stop",
    "Voice": "id model language source is_default",
    "Step": "index pauses buffered",
    "Text": "text",
    "Word": "text start confidence",
    "WordEnd": "stop",
}
SESSION_METHODS = {"send_message": "(message)", "messages": "()", "close": "()", "__aiter__": "()"}
METHOD_SIGNATURES = {
    "Client": {
        "__init__": "(url='http://127.0.0.1:8080', key=None, *, connect_timeout=10)",
        "conversation": "(model=None, *, path=None, **query)",
        "health": "()",
        "post_audio": "(path, audio)",
        "request": "(method, path, *, allow=None, **options)",
        "room_listener": "(room=None, *, model=None, path=None)",
        "room_sender": "(room, *, model=None, path=None)",
        "rooms": "(model=None)",
        "select_stt_model": "(language=None, languages=())",
        "speech": "(model=None, *, path=None, **query)",
        "transcribe": "(audio, *, translate=False, on_progress=None, on_warning=None, **form)",
        "transcription": "(model=None, *, path=None, **query)",
    },
    "Conversation": SESSION_METHODS | {"send": "(pcm)", "decoded": "()"},
    "Health": {"find": "(task, name=None)"},
    "RoomListener": SESSION_METHODS | {"decoded": "()"},
    "RoomSender": SESSION_METHODS | {"send": "(codes)", "send_text": "(text)"},
    "Speech": SESSION_METHODS | {"ready": "()", "send": "(text)", "finish": "()"},
    "Transcription": SESSION_METHODS
    | {"ready": "()", "send": "(pcm)", "send_silence_prefix": "(module)", "mark": "(id)", "finish": "()"},
}
ERROR_NAMES = {"Busy", "Lost", "Rejected", "Unreachable", "WrongKey"}


def format_signature(method):
    """Without `self` and annotations."""
    _, *parameters = inspect.signature(method).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def test_exported_names_and_constants():
    expected = {*DATACLASS_FIELDS, *METHOD_SIGNATURES, *ERROR_NAMES, "ClientError", "FRAME", "SAMPLE_RATE"}
    assert set(client.__all__) == expected
    assert (client.FRAME, client.SAMPLE_RATE) == (1920, 24_000)
    assert all(getattr(client, name).__bases__ == (client.ClientError,) for name in ERROR_NAMES)


@pytest.mark.parametrize("name", DATACLASS_FIELDS)
def test_dataclass_fields(name):
    assert [field.name for field in fields(getattr(client, name))] == DATACLASS_FIELDS[name].split()


@pytest.mark.parametrize("name", METHOD_SIGNATURES)
def test_method_signatures(name):
    expected, owner = METHOD_SIGNATURES[name], getattr(client, name)
    assert {method: format_signature(getattr(owner, method)) for method in expected} == expected
