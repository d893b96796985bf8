import json
import re

import av
from playwright.sync_api import expect

from testing import kyutai
from tests.conftest import SENTENCE

MARKUP = "<img src=x onerror=alert(1)>&-->"


def test_microphone_shows_live_words_level_and_pause_probability(open_console, worker, tmp_path):
    console = open_console(worker, "Transcribe")
    console.get_button("Start microphone").click()
    console.wait_for_meter("Level", minimum=0.3)
    expect(console.words).to_contain_text(re.compile("market|bread"))
    console.wait_for_meter("Pause", minimum=0.5)
    console.get_button("Stop").click()
    expect(console.get_button("Start microphone")).to_be_visible()
    expect(console.panel.locator("audio")).to_be_visible()
    expect(console.notice).to_have_count(0)
    console.wait_until(lambda: worker.get_module_health("whisper")["used_slots"] == 0)
    assert re.search(b"market|bread", console.download_file("Text")[1])
    assert console.run_snippet("Python", tmp_path) == ""  # it sends silence


def test_sample_shows_partials_and_then_timed_words_without_a_microphone(open_console, worker, tmp_path):
    console, urls = open_console(worker, "Transcribe", permissions=[]), []
    console.page.on("websocket", lambda websocket: urls.append(websocket.url))
    console.panel.get_by_label("Keywords").fill("Brindisi, , Port Said")
    console.get_button("Play sample").click()
    expect(console.words.locator(".partial")).to_have_css("font-style", "italic")
    expect(console.get_button("Play sample")).to_be_visible()
    expect(console.words.locator(".partial")).to_have_count(0)
    expect(console.words).to_contain_text("Alexandria")
    expect(console.words.locator(".line").first).to_have_attribute("data-label", "0:00")
    expect(console.get_button("hour")).to_have_attribute(
        "title", re.compile(r"0:0\d\.\d\d, confidence [01]\.\d\d")
    )
    assert "keywords=Brindisi&keywords=Port+Said&partials=true" in urls[0]
    assert 10 < console.get_played_seconds() < 11
    assert console.run_snippet("Python", tmp_path) == ""


def test_separate_channels_show_speakers_and_low_confidence(open_console, worker, speech_file):
    console, bodies = open_console(worker, "Transcribe"), []
    words = [
        {"word": "Good", "start": 0, "end": 1, "channel": 0, "confidence": 0.99},
        {"word": "Hi.", "start": 0.5, "end": 1.5, "channel": 1, "confidence": 0.412},
        {"word": "morning.", "start": 1, "end": 2, "channel": 0},
    ]
    segments = [
        {"text": " Good morning.", "start": 0, "end": 2, "channel": 0},
        {"text": " Hi.", "start": 0.5, "end": 1.5, "channel": 1},
    ]
    done_event = {"type": "transcript.text.done", "result": {"words": words, "segments": segments}}

    def respond_to_upload(route):
        bodies.append(route.request.post_data_buffer)
        route.fulfill(body=f"data: {json.dumps(done_event)}\n\n")

    console.page.route("**/transcriptions", respond_to_upload)
    console.panel.get_by_label("Separate channels").check()
    console.panel.get_by_label("Keywords").fill("Harper Valley")
    file = {"name": "call.wav", "mimeType": "audio/wav", "buffer": speech_file.read_bytes()}
    console.panel.get_by_label("Choose a file").set_input_files(file)
    lines = console.words.locator(".line")
    expect(lines).to_have_text(["Good morning.", "Hi."])
    expect(lines.last).to_have_attribute("data-label", "0:00 · Channel 1")
    assert b'"multichannel"\r\n\r\ntrue' in bodies[0] and b'"keywords[]"\r\n\r\nHarper Valley' in bodies[0]
    marked = console.words.locator(".low-confidence")
    expect(marked).to_have_attribute("title", "0:00.50, confidence 0.41")
    expect(marked).to_have_css("text-decoration-style", "wavy")
    assert console.download_file("Text")[1] == b"[Channel 0] Good morning.\n[Channel 1] Hi.\n"
    assert console.download_file("SRT")[1] == (
        b"1\n00:00:00,000 --> 00:00:02,000\n[Channel 0] Good morning.\n\n"
        b"2\n00:00:00,500 --> 00:00:01,500\n[Channel 1] Hi.\n\n"
    )
    assert console.download_file("VTT")[1].endswith(b"00:00:01.500\n<v Channel 1>Hi.\n\n")


def test_stopping_flushes_a_frame_model(open_console, tiny_worker):
    console = open_console(tiny_worker, "Transcribe")
    console.get_button("Start microphone").click()
    expect(console.words.locator("span").first).to_be_visible()
    console.get_button("Stop").click()
    expect(console.get_button("Start microphone")).to_be_visible()
    expect(console.notice).to_have_count(0)


def test_dropped_file_gives_seekable_words_and_subtitles(open_console, worker, speech_file, tmp_path):
    console, name = open_console(worker, "Transcribe"), "it's a;b $(x).wav"
    data_transfer = console.page.evaluate_handle(
        """([bytes, name]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([Uint8Array.fromHex(bytes)], name));
            return transfer;
        }""",
        [speech_file.read_bytes().hex(), name],
    )
    console.words.dispatch_event("drop", {"dataTransfer": data_transfer})
    expect(console.get_button("SRT")).to_be_enabled()
    assert kyutai.normalize_transcript(console.words.text_content()) == kyutai.normalize_transcript(SENTENCE)

    (tmp_path / name).write_bytes(speech_file.read_bytes())
    starts = {
        word["word"]: word["start"] for word in json.loads(console.run_snippet("curl", tmp_path))["words"]
    }
    assert kyutai.normalize_transcript(
        console.run_snippet("Python", tmp_path)
    ) == kyutai.normalize_transcript(SENTENCE)

    audio = console.panel.locator("audio")
    audio.evaluate("audio => audio.addEventListener('play', () => audio.pause())")
    audio.evaluate("audio => { audio.playbackRate = 0; }")
    console.get_button("bought").click()
    expect(console.words.locator(".current")).to_have_text("bought")
    assert abs(audio.evaluate("audio => audio.currentTime") - starts["bought"]) < 0.1
    console.page.keyboard.press("ArrowRight")
    console.page.keyboard.press("Enter")
    expect(console.words.locator(".current")).to_have_text("fresh")

    for subtitle_format in ("SRT", "VTT"):
        file_name, data = console.download_file(subtitle_format)
        assert file_name == name.replace("wav", subtitle_format.lower())
        response = worker.http.post(
            "/v1/audio/transcriptions",
            files={"file": speech_file.read_bytes()},
            data={"response_format": subtitle_format.lower()},
        )
        assert data == response.content
        (tmp_path / file_name).write_bytes(data)
        with av.open(tmp_path / file_name) as subtitles:
            cues = [packet for packet in subtitles.demux() if packet.size]
            assert abs(cues[0].pts * cues[0].time_base - starts["The"]) < 0.01
            assert kyutai.normalize_transcript(
                " ".join(bytes(cue).decode() for cue in cues)
            ) == kyutai.normalize_transcript(SENTENCE)


def test_non_audio_file_shows_server_error(open_console, worker):
    console = open_console(worker, "Transcribe")
    file = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"not audio"}
    console.panel.get_by_label("Choose a file").set_input_files(file)
    expect(console.notice).to_contain_text("The file is not audio")


def test_transcript_is_not_interpreted_as_markup(open_console, worker, speech_file):
    console = open_console(worker, "Transcribe")
    span = {"start": 0, "end": 1}
    result = {"words": [{"word": MARKUP} | span], "segments": [{"text": f" {MARKUP}"} | span]}
    done_event = {"type": "transcript.text.done", "result": result}
    console.page.route(
        "**/transcriptions", lambda route: route.fulfill(body=f"data: {json.dumps(done_event)}\n\n")
    )
    console.panel.get_by_label("Choose a file").set_input_files(speech_file)
    expect(console.words).to_have_text(MARKUP)
    assert console.download_file("VTT")[1].endswith(b"\n&lt;img src=x onerror=alert(1)&gt;&amp;--&gt;\n\n")
    assert b"<" not in console.download_file("SRT")[1]
