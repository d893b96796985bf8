import socket

import pytest
from openai import OpenAI

from testing.fake_chat import FakeChatServer
from testing.worker import API_KEY, CONFIG_HEADER, Worker
from tests.conftest import synthesize_speech

INSTRUCTIONS = "You are a receptionist."
LLM_KEY, LIMITED_KEY = "llm-key-91b2", "limited-key-55d0"
STT_SLOT_COUNT = 4
CONFIG = f"""{CONFIG_HEADER}
[keys.limited]
key = "{LIMITED_KEY}"
max_streams = 1
modules = ["agent"]
[modules.whisper]
type = "Whisper"
path = "/api/asr-streaming"
model = "openai/whisper-base"
language = "en"
batch_size = {STT_SLOT_COUNT}
[modules.hibari]
type = "Hibari"
path = "/api/tts_streaming"
[modules.agent]
type = "Agent"
path = "/api/chat"
instructions = "{INSTRUCTIONS}"
llm = {{ url = "$LLM_URL", model = "scripted", api_key = "{LLM_KEY}", parameters = {{ seed = 3 }} }}
[modules.short_timeout]
type = "Agent"
path = "/api/short_timeout"
batch_size = 1
history_characters = 100
llm = {{ url = "$LLM_URL", model = "scripted", timeout_s = 2 }}
[modules.unreachable]
type = "Agent"
path = "/api/unreachable"
llm = {{ url = "$CLOSED_URL", model = "scripted" }}
"""


@pytest.fixture(scope="session")
def chat_server():
    with FakeChatServer() as server:
        yield server


@pytest.fixture(scope="session")
def agent_worker(tmp_path_factory, chat_server):
    with socket.socket() as closed_socket:  # bound, but not listening
        closed_socket.bind(("127.0.0.1", 0))
        env = {"LLM_URL": chat_server.url, "CLOSED_URL": f"http://127.0.0.1:{closed_socket.getsockname()[1]}"}
        with Worker(tmp_path_factory.mktemp("agent"), CONFIG, env=env, args=["--log", "trace"]) as worker:
            yield worker
    assert "Traceback" not in worker.output, worker.output
    assert LLM_KEY not in worker.output


@pytest.fixture
def chat(chat_server, agent_worker):
    """The scripted language model. Each test must leave no slot in use."""
    chat_server.reset()
    yield chat_server
    agent_worker.wait_until(
        lambda: (
            not any(
                module["used_slots"] for module in agent_worker.http.get("/health").json()["modules"].values()
            )
        )
    )


@pytest.fixture(scope="session")
def client(agent_worker):
    with OpenAI(base_url=f"{agent_worker.url}/v1", api_key=API_KEY, max_retries=0) as client:
        yield client


@pytest.fixture(scope="session")
def question():
    return synthesize_speech("What time does the office open?")


@pytest.fixture(scope="session")
def interruption():
    return synthesize_speech("Please stop talking now.")
