import base64
import re

import numpy as np
import openai
import pytest

from testing import kyutai
from testing.kyutai import SAMPLE_RATE, normalize_transcript
from tests.conftest import SENTENCE
from tests.openai_api.conftest import parse_error

TRANSCRIPTIONS_PATH = "/v1/audio/transcriptions"


def transcribe(client, file, **fields):
    return client.audio.transcriptions.create(model="whisper-1", file=file, **fields)


def test_text_format_is_the_plain_transcript(client, wav):
    text = transcribe(client, wav, response_format="text", language="en-US", prompt="A story.", temperature=0)
    assert normalize_transcript(text) == normalize_transcript(SENTENCE)
    assert text[0] == "T"


def test_verbose_json_has_words_and_segments(client, speech):
    pcm = np.concatenate([kyutai.make_silence(3), speech])
    fields = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
    result = transcribe(client, kyutai.encode_audio(pcm), **fields)
    type(result).model_validate(result.model_dump())  # the SDK does not validate responses
    assert (result.language, result.duration) == ("english", pytest.approx(len(pcm) / SAMPLE_RATE, abs=0.01))
    assert "".join(segment.text for segment in result.segments).strip() == result.text
    assert normalize_transcript(" ".join(word.word for word in result.words)) == normalize_transcript(
        SENTENCE
    )
    times = [time for word in result.words for time in (word.start, word.end)]
    assert times == sorted(times)
    assert 2.5 < times[0] < 3.5 < times[-1] <= result.duration


@pytest.mark.parametrize(
    ("format_name", "header", "separator"), [("srt", "1\n", ","), ("vtt", "WEBVTT\n\n", r"\.")]
)
def test_subtitle_formats_have_one_timed_cue(client, wav, format_name, header, separator):
    text = transcribe(client, wav, response_format=format_name)
    cue = re.fullmatch(
        rf"{header}00:00:00{separator}\d{{3}} --> 00:00:0\d{separator}\d{{3}}\n(.+)\n\n", text, re.DOTALL
    )
    assert normalize_transcript(cue[1]) == normalize_transcript(SENTENCE)


def test_streamed_deltas_concatenate_to_the_text(client, speech):
    file = kyutai.encode_audio(np.concatenate([speech, kyutai.make_silence(4), speech]))
    *deltas, done = transcribe(client, file, stream=True, language="en")
    assert len(deltas) >= 2
    assert (done.type, done.text) == ("transcript.text.done", "".join(delta.delta for delta in deltas))
    assert normalize_transcript(done.text) == normalize_transcript(f"{SENTENCE} {SENTENCE}")
    assert deltas[0].end < deltas[-1].end <= done.result["usage"]["seconds"]


@pytest.mark.filterwarnings("ignore:deprecated")  # by OpenAI, for its own service
def test_translation_reports_its_task_and_language(client, wav):
    result = client.audio.translations.create(model="whisper-1", file=wav, response_format="verbose_json")
    assert (result.task, result.language) == ("translate", "english")
    assert "market" in result.text


def test_open_webui_json_body_is_accepted(worker, wav):
    audio = {"data": base64.b64encode(wav[1]).decode(), "format": "wav"}
    assert normalize_transcript(
        worker.http.post(TRANSCRIPTIONS_PATH, json={"input_audio": audio}).json()["text"]
    ) == normalize_transcript(SENTENCE)


@pytest.mark.parametrize(("format_name", "expected"), [("text", ""), ("srt", ""), ("vtt", "WEBVTT\n\n")])
def test_silence_gives_empty_text(client, format_name, expected):
    assert (
        transcribe(client, kyutai.encode_audio(kyutai.make_silence(2)), response_format=format_name)
        == expected
    )


@pytest.mark.parametrize("stream", [False, True])
def test_rejection_is_an_http_error_even_when_streaming(client, wav, stream):
    with pytest.raises(openai.BadRequestError, match="'xx' is not supported"):
        transcribe(client, wav, language="xx", stream=stream)
    with pytest.raises(openai.BadRequestError, match="the file is empty"):
        transcribe(client, b"", stream=stream)


def test_invalid_forms_are_rejected(worker, wav):
    def get_rejection(**request):
        status, _, param = parse_error(worker.http.post(TRANSCRIPTIONS_PATH, **request))
        return status, param

    form_headers = {"content-type": "multipart/form-data; boundary=b"}
    truncated_form = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n' + wav[1]
    assert get_rejection(files={"audio": wav}) == (400, "file")
    assert get_rejection(files={"audio": bytes(2 << 20)}) == (400, "file")
    assert get_rejection(files=[("file", wav), ("file", wav)]) == (400, "file")
    assert get_rejection(files={"file": wav}, data={"response_format": "diarized_json"}) == (
        400,
        "response_format",
    )
    assert get_rejection(files={"file": wav}, data={"temperature": "nan"}) == (400, "temperature")
    assert get_rejection(files={"file": wav}, data={"prompt": "a" * (2 << 20)}) == (413, None)
    assert get_rejection(content=wav[1]) == (400, None)
    assert get_rejection(content=b"no form", headers=form_headers) == (400, None)
    assert get_rejection(content=truncated_form, headers=form_headers) == (400, None)
    assert get_rejection(json={"input_audio": {"data": "!"}}) == (400, "input_audio.data")
