"""POST /v1/listen with fake recognizers, and the options that both routes share."""

import pytest
from deepgram.types import ErrorResponseLegacyError, ListenV1Response
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.testclient import WebSocketDenialResponse

from gateway.protocols.deepgram.options import ListenOptions
from gateway.streams import Capabilities
from testing.kyutai import encode_audio
from testing.worker import API_KEY
from tests.deepgram_api.conftest import validate_with_sdk
from tests.deepgram_api.fakes import build_samples
from tests.openai_api.fake_server import CONFIDENCE, encode_channels, serve_recognizers
from tests.production.test_protocol_registration import create_client

AUDIO = encode_channels("1")


@pytest.fixture(scope="module")
def server():
    first = Capabilities(segments=True, languages=("de", "en"), language_candidates=True)
    second = Capabilities(segments=True, languages=("ja",))
    with serve_recognizers({"capabilities": first}, {"capabilities": second}, upload_bytes=10**6) as server:
        yield server


def transcribe(http, data, **query):
    response = http.post(
        "/v1/listen", content=data, params=query, headers={"Authorization": f"Token {API_KEY}"}
    )
    assert response.status_code == 200, response.text
    return validate_with_sdk(ListenV1Response, response.json())


def parse_error(response):
    error = validate_with_sdk(ErrorResponseLegacyError, response.json())
    assert error.request_id == response.headers["dg-request-id"]
    return response.status_code, error.err_msg


def test_utterances_and_paragraphs(server):
    query = {"utterances": True, "paragraphs": True, "detect_language": True}
    response = transcribe(server[0], encode_channels("12003"), **query)
    (channel,), utterances = response.results.channels, response.results.utterances
    (alternative,) = channel.alternatives
    assert (alternative.transcript, channel.detected_language) == ("w1 w2 w3", "en")
    assert (alternative.confidence, response.metadata.duration) == (round(CONFIDENCE, 4), 5)
    assert [(item.transcript, item.start, item.end) for item in utterances] == [("w1 w2", 0, 2), ("w3", 4, 5)]
    assert alternative.paragraphs.paragraphs[0].num_words == 3
    assert len(transcribe(server[0], encode_channels("12003"), **query, utt_split=3).results.utterances) == 1


def test_multichannel_lists_silent_channels_and_orders_utterances(server):
    response = transcribe(server[0], encode_channels("001", "000", "200"), multichannel=True, utterances=True)
    assert [channel.alternatives[0].transcript for channel in response.results.channels] == ["w1", "", "w2"]
    assert [item.channel for item in response.results.utterances] == [2, 0]
    assert response.metadata.channels == 3


@pytest.mark.parametrize(
    ("encoding", "container", "codec"),
    [
        ("linear16", "s16le", "pcm_s16le"),
        ("linear32", "f32le", "pcm_f32le"),
        ("mulaw", "mulaw", "pcm_mulaw"),
        ("alaw", "alaw", "pcm_alaw"),
        ("linear16", "flac", "flac"),
    ],
)
def test_raw_body(server, encoding, container, codec):
    data = encode_audio(build_samples("1" * 10, "2" * 10).T.copy() / 32768, container, codec, 8000)
    response = transcribe(server[0], data, encoding=encoding, sample_rate=8000, channels=2, multichannel=True)
    assert [channel.alternatives[0].transcript for channel in response.results.channels] == ["w1", "w2"]
    assert response.metadata.duration == 1


def test_truncated_file_has_a_warning(server):
    response = transcribe(server[0], encode_channels("123")[:-48_000])
    assert "missing from 2.00 s" in response.metadata.warnings[0]["message"]


@pytest.mark.parametrize(
    ("query", "index", "expected"),
    [
        ({"model": "nova-3"}, 1, {"language": "en"}),
        ({"model": "whisper-large", "language": "de-CH"}, 1, {"language": "de"}),
        ({"model": "nova-2-phonecall", "language": "ja"}, 2, {"language": "ja"}),
        ({"model": "stt1"}, 2, {"language": None}),
        ({"language": "multi", "language_hint": "de"}, 1, {"language": "de"}),
        ({"language": "en", "detect_language": True}, 1, {"language": None, "languages": ()}),
        ({"detect_language": ["en", "de"]}, 1, {"languages": ("de", "en")}),
        ({"keyterm": "a:1", "keywords": ["b:1.5", "c", "d:0"]}, 1, {"keywords": ("a:1", "b", "c")}),
        ({"redact": False, "diarize": False, "mip_opt_out": True, "version": "latest"}, 1, {}),
    ],
)
def test_options_select_the_module_and_reach_it(server, query, index, expected):
    response = transcribe(server[0], AUDIO, **query)
    assert response.metadata.model_info[response.metadata.models[0]]["name"] == server[index].name
    assert {name: getattr(server[index].received_options[-1], name) for name in expected} == expected


@pytest.mark.parametrize(
    "query",
    [
        *(
            "redact=pci",
            "redact=pci&redact=false",
            "profanity_filter=true",
            "diarize=true",
            "diarize_model=v1",
        ),
        *("callback=http://127.0.0.1/", "url=x", "replace=a:b", "search=a", "dictation=true", "summarize=v2"),
        *(
            "detect_entities=true",
            "measurements=true",
            "sentiment=true",
            "a_later_option=1",
            "alternatives=2",
        ),
        *(
            "encoding=speex",
            "sample_rate=0",
            "channels=9",
            "endpointing=-1",
            "punctuate=maybe",
            "keywords=a:-1",
        ),
        *("language=xx", "numerals=true&language=ja", "sample_rate=&encoding=mulaw"),
    ],
)
def test_both_routes_refuse_an_option_by_name(server, query):
    with pytest.raises(WebSocketDenialResponse) as raised, server[0].websocket_connect(f"/v1/listen?{query}"):
        pass
    for response in (raised.value, server[0].post(f"/v1/listen?{query}", content=AUDIO)):
        status, message = parse_error(response)
        assert (status, message.split()[0].rstrip(":")) == (400, query.partition("=")[0])


@pytest.mark.parametrize(
    ("options", "status", "text"),
    [
        ({"json": {"url": "http://127.0.0.1/a.wav"}}, 400, "url: this server neither fetches"),
        ({"content": b'{"url": "http://127.0.0.1/a.wav"}'}, 400, "url: this server neither fetches"),
        ({"content": b""}, 400, "empty"),
        ({"content": b"not audio" * 100}, 400, "not audio in a known format"),
        ({"content": bytes(10**6 + 1)}, 413, "over the limit"),
        ({"content": AUDIO, "params": {"model": "flux-general-en"}}, 404, "unknown model"),
        ({"content": AUDIO, "headers": {"Authorization": "Token x"}}, 401, "wrong"),
    ],
)
def test_invalid_request(server, options, status, text):
    error = parse_error(server[0].post("/v1/listen", **options))
    assert error[0] == status and text in error[1]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.dictionaries(
        st.sampled_from(list(ListenOptions.model_fields)) | st.text(max_size=5),
        st.sampled_from(["true", "0", "8000", "nan", "1e999", "opus", "a:", ":1", "\r\n"])
        | st.text(max_size=5),
        max_size=3,
    )
)
def test_any_query_gets_a_result_or_a_client_error(server, query):
    response = server[0].post("/v1/listen", content=AUDIO, params=query)
    assert response.status_code in (200, 400, 404)
    assert response.headers.get("dg-error", "").isprintable()


def test_openai_public_does_not_open_the_routes():
    client = create_client(public=True)
    assert parse_error(client.post("/v1/listen"))[0] == 401
    with pytest.raises(WebSocketDenialResponse) as raised, client.websocket_connect("/v1/listen"):
        pass
    assert parse_error(raised.value)[0] == 401
