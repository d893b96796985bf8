"""`gateway eval`: manifests, scoring, and runs against a real worker."""

import asyncio
import json
import time
from dataclasses import astuple
from pathlib import Path

import jiwer
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.client import Busy, Client, WrongKey
from gateway.errors import BadInput
from gateway.evaluation import (
    Clip,
    ClipFailure,
    evaluate_clips,
    load_manifest,
    score_clip,
    summarize_results,
)
from gateway.evaluation.report import format_table
from testing import kyutai
from testing.worker import API_KEY
from tests.client.test_commands import CommandRunner
from tests.conftest import SENTENCE

MANIFEST = "file\tlanguage\ttranscript\na/1.wav\tfr\tOui, déjà\nnoise.wav\t\t\n"
DETERMINISTIC_SETTINGS = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def score_text(reference, hypothesis, language="en", reported_language=None):
    return score_clip(Clip(Path("clip.wav"), reference, language), hypothesis, reported_language)


def load_bytes(directory, data):
    (directory / "manifest.tsv").write_bytes(data)
    return load_manifest(directory)


@pytest.mark.parametrize(
    "data",
    [
        MANIFEST.encode(),
        MANIFEST.replace("\n", "\r\n").encode("utf-8-sig"),
        MANIFEST.replace("\n", "\r").encode(),
        MANIFEST.replace("Oui, déjà", '"Oui, déjà"').encode("utf-16"),
        MANIFEST.replace("\n", "\n\n\t\t\n").replace("a/", "a\\").encode(),
        'Calls\n"File", Language ,TRANSCRIPT\na/1.wav, French, "Oui, déjà"\nnoise.wav,,'.encode(),
        "sep=;\ntranscript;file;language;\nOui, déjà;a/1.wav;fr-CA;\n;noise.wav\n".encode(),
    ],
)
def test_manifest_encodings_and_dialects_are_equivalent(tmp_path, data):
    expected = [Clip(tmp_path / "a/1.wav", "Oui, déjà", "fr"), Clip(tmp_path / "noise.wav", "")]
    assert load_bytes(tmp_path, data) == expected


def test_unquoted_tsv_keeps_quotation_marks(tmp_path):
    transcripts = ['"Stop," she said', '"an open quote', "plain", 'a closing quote"']
    rows = "".join(f"{index}.wav\t{text}\n" for index, text in enumerate(transcripts))
    clips = load_bytes(tmp_path, f'file\ttranscript\n{rows}x.wav\t"two\n""lines"""'.encode())
    assert [clip.transcript for clip in clips] == [*transcripts, 'two\n"lines"']


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "line 1: expected a header"),
        (b"path\ttext\na.wav\thi", "line 1: expected a header"),
        (b"file,transcript,Transcript\n", "line 1: .* more than one 'transcript'"),
        (b"file,transcript\n\n", "no clip follows"),
        (MANIFEST.encode("cp1252"), "line 2: invalid utf-8"),
        (b"file,transcript\n\na.wav,yes, please", "line 3: 3 fields"),
        (b'file,transcript\na.wav,"yes\nb.wav,no', "line 2: invalid CSV quoting"),
        (b"file\ttranscript\na.wav hello", "line 2: no 'transcript' field"),
        (b"file,transcript\n,hello", "line 2: 'file' must be a path"),
        (b"file,transcript\na.wav,x\n./a.wav,y", "line 3: .* already listed on line 2"),
        (b"file,transcript,language\na.wav,x,Englsh", "line 2: language 'Englsh'"),
    ],
)
def test_manifest_errors_name_the_cause_and_line(tmp_path, data, message):
    with pytest.raises(BadInput, match=f"manifest.tsv: {message}"):
        load_bytes(tmp_path, data)


def test_fuzzed_manifests_load_or_raise_bad_input(tmp_path):
    fragments = st.sampled_from([b"\t", b",", b'"', b"\n", b"\r", b"\0", b"\xff", b" ", b"a", b"en"])

    @DETERMINISTIC_SETTINGS
    @given(st.sampled_from([b"\t", b","]), st.lists(fragments, max_size=25))
    def check_manifest(delimiter, body):
        header = delimiter.join([b"file", b"transcript", b"language\n"])
        try:
            assert load_bytes(tmp_path, header + b"".join(body))
        except BadInput as error:
            assert "line " in str(error)

    check_manifest()


@pytest.mark.parametrize(
    ("reference", "hypothesis", "language", "expected"),
    [  # reference length, substitutions, insertions, deletions, repeats
        ("MISTER GREY'S COLOUR IS TWENTY ONE", "Mr. Gray’s color is 21.", "en", (6, 0, 0, 0, 0)),
        ("well so", "Well... so...", "en", (2, 0, 0, 0, 0)),
        ("twenty one", "21", None, (1, 0, 0, 0, 0)),
        ("the cat sat on the mat", "a cat sat the mat today", "en", (6, 1, 1, 1, 0)),
        ("call me back", "Call me, call me back.", "en", (3, 0, 2, 0, 2)),
        ("very very good", "very very good", "en", (3, 0, 0, 0, 0)),
        ("44", "four four", "en", (1, 0, 0, 0, 0)),
        ("one hundred", "1000", "en", (1, 1, 0, 0, 0)),
        ("über straße", "U\u0308ber, Straße!", "de", (2, 0, 0, 0, 0)),
        ("यह किताब है", "यह कातिब है।", "hi", (3, 1, 0, 0, 0)),
        ("ไม่ ดี", "ไม้ดี", "th", (5, 1, 0, 0, 0)),
        ("電気をつけて。", "電気 電気をつけて", None, (6, 0, 2, 0, 2)),
        ("", "[Music] Thank you. Thank you.", None, (0, 0, 5, 0, 2)),
    ],
)
def test_error_counts_after_normalization(reference, hypothesis, language, expected):
    assert astuple(score_text(reference, hypothesis, language).counts) == expected


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("four", "4 4", 1),
        ("four", "Four, four.", 1),
        ("four", "4-4", 1),
        ("four", "Four. 4.", 1),
        ("nine", "9 9 9", 2),
        ("one", "One one", 1),
        ("zero", "0, 0", 1),
        ("five", "Bye. Bye.", 1),
        ("twenty", "twenty twenty", 1),
        ("room four please", "room four four please", 1),
    ],
)
def test_repeated_numbers_count_as_repeats(reference, hypothesis, expected):
    assert score_text(reference, hypothesis).counts.repeats == expected


WORDS = st.lists(st.sampled_from(["rot", "grün", "blau", "gelb"]), min_size=1, max_size=12)


@DETERMINISTIC_SETTINGS
@given(WORDS, WORDS)
def test_error_rate_matches_jiwer(reference, hypothesis):
    counts = score_text(" ".join(reference), " ".join(hypothesis), "de").counts
    assert counts.error_rate == pytest.approx(jiwer.wer(" ".join(reference), " ".join(hypothesis)))
    assert counts.insertions - counts.deletions == len(hypothesis) - len(reference)
    assert counts.repeats <= counts.insertions


@DETERMINISTIC_SETTINGS
@given(st.integers(0, 5), st.integers(1, 8), st.integers(0, 5), st.integers(1, 4))
def test_each_extra_copy_of_a_phrase_is_counted(start, length, suffix_length, copy_count):
    words = [f"wort{letter}" for letter in "abcdefghijklmnopqr"[: start + length + suffix_length]]
    hypothesis = words[:start] + words[start : start + length] * copy_count + words[start:]
    assert score_text(" ".join(words), " ".join(hypothesis)).counts.repeats == length * copy_count


@pytest.mark.parametrize(
    ("reference", "language", "hypothesis", "reported_language", "expected"),
    [
        ("hello", "en", "hallo", "german", True),
        ("hello", "en", "hello", "english", False),
        ("hei", "nb", "hei", "norwegian", False),
        ("oo", "fil", "oo", "tagalog", False),
        ("neither did I", "en", "نيذر ديد", None, True),
        ("neither did I", "en", "نيذر ديد", "unknown", True),
        ("four", "en", "4", None, False),
        ("電気", "ja", "でんき", None, False),
        ("hello", "en", "", "german", False),
    ],
)
def test_wrong_language_is_detected_by_name_or_script(
    reference, language, hypothesis, reported_language, expected
):
    assert score_text(reference, hypothesis, language, reported_language).is_wrong_language is expected


def test_summary_separates_languages_non_speech_and_failures():
    results = [
        score_text("good morning to you", "good morning to you"),
        score_text("hello", "..."),
        score_text("你好世界", "你好", "zh"),
        score_text("", "Thanks for watching!", None),
        ClipFailure(Clip(Path("missing.wav"), "hello", "en"), "No such file"),
    ]
    summary = summarize_results(results, worst_count=2)
    rows = [(row.language, row.metric, row.counts.error_rate, row.empty_count) for row in summary.languages]
    assert rows == [("en", "WER", 0.2, 1), ("zh", "CER", 0.5, 0)]
    assert (summary.non_speech_clip_count, summary.non_speech_word_count) == (1, 3)
    assert (summary.worst_clips, summary.failures) == ([results[3], results[2]], results[4:])
    assert " ".join(format_table(summary).splitlines()[1].split()) == "en 2 5 20.0% WER 0 0 1 0 0 1"


@pytest.mark.parametrize(
    ("option", "reported_language"), [("--detect-language", "english"), ("--live", None)]
)
def test_command_scores_clips_and_reports_failures(worker, tmp_path, speech, option, reported_language):
    (tmp_path / "speech.wav").write_bytes(kyutai.encode_audio(speech))
    (tmp_path / "silence.wav").write_bytes(kyutai.encode_audio(np.zeros_like(speech)))
    (tmp_path / "text.wav").write_text("not audio")
    rows = [f"speech.wav\ten\t{SENTENCE} Extra", "silence.wav\t\t", "text.wav\ten\tx", "missing.wav\ten\tx"]
    (tmp_path / "manifest.tsv").write_text("\n".join(["file\tlanguage\ttranscript", *rows]))
    stdout, stderr = CommandRunner(worker, tmp_path).run(
        "eval", ".", option, "--concurrency=2", "-f", "json", exit_code=1
    )
    report = json.loads(stdout)
    assert [(row["language"], row["error_rate"]) for row in report["languages"]] == [("en", 1 / 13)]
    assert (report["non_speech_clip_count"], report["non_speech_word_count"]) == (1, 0)
    assert (report["failed_clip_count"], report["worst_clips"]) == (2, ["speech.wav"])
    assert report["clips"][0]["reported_language"] == reported_language
    assert "text.wav: the file is not audio" in stderr
    assert "missing.wav: No such file" in stderr


def test_runner_paces_audio_retries_busy_and_raises_for_an_invalid_key(worker, tmp_path):
    (tmp_path / "silence.wav").write_bytes(kyutai.encode_audio(np.zeros(kyutai.SAMPLE_RATE, np.float32)))

    class BusyClient(Client):
        busy_count = 0

        def transcription(self, **query):
            if self.busy_count:
                self.busy_count -= 1
                raise Busy("no free channels")
            return super().transcription(**query)

    async def evaluate_clip(key=API_KEY, busy_count=0, language=None, **options):
        async with BusyClient(worker.url, key) as client:
            client.busy_count = busy_count
            (result,) = await evaluate_clips(
                client, [Clip(tmp_path / "silence.wav", "", language)], **options
            )
            return result

    start_time = time.monotonic()
    assert asyncio.run(evaluate_clip(realtime=True)).hypothesis == ""
    assert time.monotonic() - start_time >= 1
    assert asyncio.run(evaluate_clip(busy_count=2, live=True)).hypothesis == ""
    assert asyncio.run(evaluate_clip(busy_count=99, live=True, busy_timeout=0.2)).error == "no free channels"
    assert "'zu' is not supported" in asyncio.run(evaluate_clip(language="zu", live=True)).error
    assert asyncio.run(evaluate_clip(language="zu", live=True, detect_language=True)).hypothesis == ""
    with pytest.raises(WrongKey):
        asyncio.run(evaluate_clip(key="wrong"))
