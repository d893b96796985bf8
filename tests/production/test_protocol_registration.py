"""A protocol brings its own routes, auth scheme and error format, with no change to the server."""

from dataclasses import replace

import pytest
from fastapi import APIRouter, WebSocket
from starlette.responses import JSONResponse
from starlette.testclient import TestClient, WebSocketDenialResponse

import gateway.protocols
from gateway.config.worker import OpenAiConfig, WorkerConfig
from gateway.errors import OverloadedError
from gateway.protocols import discover_protocols
from gateway.protocols.base import ApiProtocol, AuthScheme, ErrorFormat
from gateway.protocols.common.websocket import accept_websocket
from gateway.server.app import create_app
from gateway.server.key_ring import KeyRing
from gateway.services.container import Services
from gateway.supervisor.metrics import Metrics
from testing.worker import API_KEY

PATH = "/v1/example"
TOKEN_HEADER = {"Authorization": f"Token {API_KEY}"}
BEARER_HEADER = {"Authorization": f"Bearer {API_KEY}"}


def extract_token(connection):
    match connection.scope.get("subprotocols") or connection.headers.get("authorization", "").split():
        case ["token" | "Token", key]:
            return key.encode()
    return None


def create_example_router(services):
    router = APIRouter()

    @router.post(PATH)
    async def echo_count(count: int = 1):
        if count > 9:
            raise OverloadedError("count is over 9")
        return count

    @router.websocket(PATH)
    async def send_count(websocket: WebSocket, count: int = 1):
        async with accept_websocket(websocket, None, subprotocol="token"):
            await websocket.send_json(count)

    @router.get("/v1/audio/speech")  # OpenAI's protocol has POST on this path
    async def get_shared_path():
        return "example"

    return router


EXAMPLE_PROTOCOL = ApiProtocol(
    create_router=create_example_router,
    auth_scheme=AuthScheme(extract_token, "send a token", {"token": {"type": "http", "scheme": "token"}}),
    error_format=ErrorFormat(
        lambda error: JSONResponse({"err_msg": error.message}, error.status),
        "ExampleError",
        {"type": "object", "required": ["err_msg"]},
    ),
)


def create_client(protocol=EXAMPLE_PROTOCOL, **openai_options):
    config = WorkerConfig(authorized_ids=[API_KEY], openai=OpenAiConfig(**openai_options))
    services = Services(config, [], Metrics())
    return TestClient(create_app(services, KeyRing(services.metrics), [*discover_protocols(), protocol]))


def get_error(response):
    return response.status_code, response.json()["err_msg"]


def get_upgrade_error(client, url, **options):
    with pytest.raises(WebSocketDenialResponse) as raised, client.websocket_connect(url, **options):
        pass
    return get_error(raised.value)


@pytest.fixture(scope="module")
def client():
    return create_client()


def test_new_package_is_discovered(tmp_path, monkeypatch):
    built_in_protocols = discover_protocols()
    (tmp_path / "example").mkdir()
    (tmp_path / "example/__init__.py").write_text(f"from {__name__} import EXAMPLE_PROTOCOL as PROTOCOL")
    monkeypatch.setattr(gateway.protocols, "__path__", [*gateway.protocols.__path__, str(tmp_path)])
    assert discover_protocols() == [*built_in_protocols, EXAMPLE_PROTOCOL]


def test_auth_scheme_applies_only_to_its_own_routes(client):
    assert client.post(PATH, headers=TOKEN_HEADER).json() == 1
    with client.websocket_connect(PATH, subprotocols=["token", API_KEY]) as websocket:
        assert (websocket.accepted_subprotocol, websocket.receive_json()) == ("token", 1)
    assert client.post(PATH, headers=BEARER_HEADER).status_code == 401
    assert client.get("/v1/models", headers=BEARER_HEADER).status_code == 200
    assert client.get("/v1/models", headers=TOKEN_HEADER).json()["error"]["code"] == "invalid_api_key"


def test_http_errors_use_the_protocol_format(client):
    assert get_error(client.post(PATH)) == (401, "the API key is missing; send a token")
    assert get_error(client.post(f"{PATH}?count=10", headers=TOKEN_HEADER)) == (503, "count is over 9")
    assert get_error(client.post(f"{PATH}?count=x", headers=TOKEN_HEADER))[0] == 400
    assert get_error(client.delete(PATH))[0] == 401
    assert get_error(client.delete(PATH, headers=TOKEN_HEADER)) == (405, "Method Not Allowed")
    assert client.get(f"{PATH}/unknown").json()["error"]["code"] == "invalid_api_key"


def test_rejected_upgrades_use_the_protocol_format(client):
    error = get_upgrade_error(client, PATH, subprotocols=["token", "wrong"])
    assert error == (401, "the API key is wrong; send a token")
    assert get_upgrade_error(client, f"{PATH}?count=x", subprotocols=["token", API_KEY])[0] == 400


def test_openai_public_does_not_apply_to_other_protocols():
    client = create_client(public=True)
    assert client.get("/v1/models").status_code == 200
    assert client.get("/v1/unknown").status_code == 404
    assert [client.request(method, PATH).status_code for method in ("POST", "GET")] == [401, 401]
    assert get_upgrade_error(client, PATH)[0] == 401
    statuses = [client.request(method, "/v1/audio/speech").status_code for method in ("POST", "GET", "HEAD")]
    assert statuses == [400, 401, 401]


def test_public_protocol_opens_only_its_own_routes():
    client = create_client(replace(EXAMPLE_PROTOCOL, is_public=lambda config, method, path: True))
    assert client.post(PATH).json() == 1
    assert client.get("/v1/audio/speech").json() == "example"
    for path in ("/v1/audio/speech", "/v1/unknown", "/unknown"):
        assert client.post(path).status_code == 401


def test_openapi_document_has_the_scheme_and_error_format(client):
    document = client.get("/openapi.json").json()
    assert set(document["components"]["securitySchemes"]) == {
        "bearer",
        "deepgram",
        "header",
        "query",
        "token",
    }
    assert document["components"]["schemas"]["ExampleError"] == EXAMPLE_PROTOCOL.error_format.schema
    assert f"`{PATH}`" in document["info"]["description"]
    operations = document["paths"]["/v1/audio/speech"]
    assert operations["get"]["security"] == [{"token": []}]
    assert {"token": []} not in operations["post"]["security"]
    schema = operations["get"]["responses"]["401"]["content"]["application/json"]["schema"]
    assert schema == {"$ref": "#/components/schemas/ExampleError"}
