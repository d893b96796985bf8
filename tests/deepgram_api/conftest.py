import json
from functools import cache

from deepgram import DeepgramClient, DeepgramClientEnvironment
from deepgram.listen.v1 import types

from testing.worker import API_KEY

CLOSE_STREAM, FINALIZE = {"type": "CloseStream"}, {"type": "Finalize"}


@cache
def connect_client(url, key=API_KEY):
    socket_url = url.replace("http", "ws", 1)
    environment = DeepgramClientEnvironment(base=url, production=socket_url, agent=socket_url, agent_rest=url)
    return DeepgramClient(api_key=key, environment=environment)


def validate_with_sdk(model_class, data):
    """The SDK builds its models without validation, so a missing field would otherwise go unnoticed."""
    return model_class.model_validate(data)


def parse_message(text):
    message = json.loads(text)
    validate_with_sdk(getattr(types, f"ListenV1{message['type']}"), message)
    return message


def get_transcript(message):
    return message["channel"]["alternatives"][0]["transcript"]


def filter_finals(messages):
    return [message for message in messages if message.get("is_final")]
