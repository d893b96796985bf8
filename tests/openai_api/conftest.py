import pytest
from openai import OpenAI

from testing import kyutai
from testing.worker import API_KEY


def connect_client(worker):
    return OpenAI(base_url=f"{worker.url}/v1", api_key=API_KEY, max_retries=0)


def parse_error(response):
    """Return the status, code and param of an error response."""
    error = response.json()["error"]
    assert response.json()["detail"] == error["message"]
    return response.status_code, error["code"], error["param"]


@pytest.fixture(scope="session")
def client(worker):
    with connect_client(worker) as client:
        yield client


@pytest.fixture(scope="session")
def wav(speech):
    return "speech.wav", kyutai.encode_audio(speech)
