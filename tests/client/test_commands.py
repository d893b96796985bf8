"""The client commands, run as subprocesses against a real worker."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import wave
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from testing import kyutai
from testing.worker import API_KEY, GATEWAY_COMMAND
from tests.conftest import SENTENCE

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


class CommandRunner:
    def __init__(self, worker, directory):
        self._options = {
            "cwd": directory,
            "env": os.environ | {"GATEWAY_URL": worker.url, "GATEWAY_API_KEY": API_KEY},
        }

    @contextmanager
    def start(self, *args, env=None, **streams):
        options = self._options | {"env": self._options["env"] | (env or {})}
        with subprocess.Popen(
            [*GATEWAY_COMMAND, *args], bufsize=0, **options, **(PIPES | streams)
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *args, input=b"", exit_code=0, **options):
        with self.start(*args, **options) as process:
            return wait_for_exit(process, exit_code, input)


def wait_for_exit(process, expected_exit_code=0, input=None):
    stdout, stderr = process.communicate(input, timeout=120)
    assert (process.returncode, b"Traceback" in stderr) == (expected_exit_code, False), stderr.decode()
    return stdout, stderr.decode()


@pytest.fixture
def cli(worker, tmp_path):
    return CommandRunner(worker, tmp_path)


def encode_s16(pcm):
    return (pcm * 32767).astype("<i2").tobytes()


def transcribe_audio(worker, data):
    return kyutai.normalize_transcript(
        kyutai.extract_text(worker.http.post(kyutai.ASR_PATH, content=data).json())
    )


def test_transcribe_continues_after_an_invalid_file(cli, tmp_path, speech):
    (tmp_path / "Talk [1].MP3").write_bytes(kyutai.encode_audio(speech, "mp3", "libmp3lame"))
    (tmp_path / "notes.txt").write_text("not audio")
    stdout, stderr = cli.run("transcribe", "notes.txt", "gone.wav", "Talk [1].MP3", "-f", "JSON", exit_code=1)
    result = json.loads(stdout)
    assert result["file"] == "Talk [1].MP3"
    assert kyutai.normalize_transcript(
        " ".join(word["word"] for word in result["words"])
    ) == kyutai.normalize_transcript(SENTENCE)
    assert "notes.txt: the file is not audio" in stderr
    assert "gone.wav: No such file" in stderr


def test_transcribe_mirrors_a_directory_of_multichannel_files(cli, tmp_path, speech):
    (tmp_path / "calls/monday").mkdir(parents=True)
    (tmp_path / "calls/monday/call.wav").write_bytes(kyutai.encode_audio(np.stack([0 * speech, speech])))
    (tmp_path / "calls/blocked.wav").write_bytes(kyutai.encode_audio(kyutai.make_silence(0.1)))
    (tmp_path / "out/blocked.vtt/in the way").mkdir(parents=True)
    (tmp_path / "calls/invalid.mp3").write_text("not audio")
    (tmp_path / "names.txt").write_text("market\n\ndinner\n")
    options = [
        "--multichannel",
        "--keyword",
        "bread",
        "--keywords-file",
        "names.txt",
        "-f",
        "vtt",
        "-d",
        "out",
    ]
    stdout, stderr = cli.run("transcribe", "calls", *options, exit_code=1)
    assert (stdout, "calls/invalid.mp3: the file is not audio" in stderr) == (b"", True)
    assert "out/blocked.vtt: Is a directory" in stderr
    assert list(filter(os.path.isfile, (tmp_path / "out").rglob("*.vtt"))) == [
        tmp_path / "out/monday/call.vtt"
    ]
    assert "<v Channel 1>The children" in (tmp_path / "out/monday/call.vtt").read_text()


def test_transcribe_writes_subtitles_and_shows_progress_on_a_terminal(cli, tmp_path, speech):
    (tmp_path / "talk.wav").write_bytes(kyutai.encode_audio(speech))
    primary_fd, terminal_fd = pty.openpty()
    terminal_output = b""
    with cli.start(
        "transcribe", "talk.wav", "-f", "srt", "-d", "out", stderr=terminal_fd, env={"TERM": "xterm"}
    ) as process:
        os.close(terminal_fd)
        with suppress(OSError):  # reading a closed pseudoterminal raises EIO
            while chunk := os.read(primary_fd, 4096):
                terminal_output += chunk
        assert (process.wait(), process.stdout.read()) == (0, b"")
    os.close(primary_fd)
    assert re.search(rb"Transcribing talk\.wav.* \d\d+%", terminal_output)
    assert re.match(r"1\n00:00:00,\d{3} --> .*\nThe children", (tmp_path / "out/talk.srt").read_text())


def test_pipe_is_transcribed_incrementally_and_sigint_flushes_it(cli, speech):
    with cli.start("transcribe") as process:
        streaming_wav = bytearray(kyutai.encode_audio(np.concatenate([speech, kyutai.make_silence(2)])))
        size_offset = streaming_wav.index(b"data") + 4
        streaming_wav[size_offset : size_offset + 4] = b"\xff" * 4
        process.stdin.write(streaming_wav)
        text = b""
        while b"dinner" not in text:
            text += process.stdout.read(100) or pytest.fail(process.stderr.read().decode())
        process.send_signal(signal.SIGINT)
        process.wait(60)
        text += wait_for_exit(process, 130)[0]
    assert kyutai.normalize_transcript(text.decode()) == kyutai.normalize_transcript(SENTENCE)
    assert text.endswith(b"\n")


def test_live_subtitles_are_numbered_in_order(cli, speech):
    pcm = np.concatenate([speech, kyutai.make_silence(2), speech])
    stdout, _ = cli.run("transcribe", "--raw", "24000", "-f", "srt", input=encode_s16(pcm))
    cues = [cue.split("\n", 2) for cue in stdout.decode().strip().split("\n\n")]
    assert len(cues) >= 2
    assert [int(number) for number, _, _ in cues] == list(range(1, len(cues) + 1))
    assert kyutai.normalize_transcript(" ".join(text for _, _, text in cues)) == kyutai.normalize_transcript(
        f"{SENTENCE} {SENTENCE}"
    )


def test_speak_writes_a_wav_with_correct_header_sizes(cli, worker, tmp_path):
    assert cli.run("speak", "Good morning,", "my friend.", "-o", "Hello.WAV") == (b"", "")
    data = (tmp_path / "Hello.WAV").read_bytes()
    with wave.open(str(tmp_path / "Hello.WAV")) as file:
        assert (file.getframerate(), 44 + 2 * file.getnframes()) == (24_000, len(data))
    assert "morning" in transcribe_audio(worker, data)


@pytest.mark.parametrize("suffix", ["srt", "vtt"])
def test_speak_reads_a_file_and_writes_subtitles(cli, tmp_path, suffix):
    text = "\ufeff# Chapter IV\r\n\r\nDr. Lee paid **$5 for tea**. It was <break time='1s'/> good.\r\n"
    (tmp_path / "book.md").write_bytes(text.encode())
    cli.run("speak", "book.md", "-o", "book.wav", "--subtitles", f"book.{suffix}", "--speed", "1.5")
    cues = re.findall(r"--> 00:00:(\d\d)[.,]\d+\n(.*)\n", (tmp_path / f"book.{suffix}").read_text())
    assert [text for _, text in cues] == ["Chapter IV", "Dr. Lee paid $5 for tea.", "It was", "good."]
    with wave.open(str(tmp_path / "book.wav")) as file:
        assert 0 <= file.getnframes() / 24_000 - int(cues[-1][0]) < 1.5


def test_speak_names_a_file_that_it_cannot_read(cli, tmp_path):
    (tmp_path / "old.txt").write_bytes(("Tea. " * 20_000 + "café").encode("cp1252"))
    assert "old.txt is not UTF-8" in cli.run("speak", "-i", "old.txt", "-o", "a.wav", exit_code=1)[1]
    assert not (tmp_path / "a.wav").exists()
    assert "no such file" in cli.run("speak", "missing.txt", "-o", "a.wav", exit_code=2)[1]


def test_voices_lists_every_module(cli):
    rows = [line.split() for line in cli.run("voices")[0].decode().splitlines()]
    assert rows[1:] == [
        ["heart", "hibari", "en-US", "model", "yes"],
        ["ljspeech", "piper", "en", "model", "yes"],
    ]
    assert json.loads(cli.run("voices", "--language", "fr", "--json")[0]) == []


def test_piped_text_is_synthesized_before_eof(cli, worker):
    with cli.start("speak", "-f", "opus") as process:
        process.stdin.write("\ufeffThis is the first sentence.\r\nGood mor".encode())
        audio = b""
        while len(audio) < 2000:
            audio += process.stdout.read(4096) or pytest.fail(process.stderr.read().decode())
        audio += wait_for_exit(process, input=b"ning to you.")[0]
    assert re.search("sentence.*morning", transcribe_audio(worker, audio))


def test_speak_exits_without_a_message_on_a_broken_pipe(cli):
    with cli.start("speak", "This goes on for a long time. " * 50) as process:
        assert process.stdout.read(4) == b"RIFF"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_rejected_request_preserves_the_existing_output_file(cli, tmp_path):
    (tmp_path / "old.mp3").write_bytes(b"existing")
    _, stderr = cli.run("speak", "Hello", "-v", "ljspeach", "-o", "old.mp3", exit_code=1)
    assert "ljspeech" in stderr
    assert (tmp_path / "old.mp3").read_bytes() == b"existing"


def test_room_listen_records_the_audio_and_text_of_room_send(cli, worker, tmp_path, speech):
    (tmp_path / "talk.flac").write_bytes(kyutai.encode_audio(speech, "flac", "flac"))
    with cli.start("room", "listen", "-o", "room.wav") as listener:
        assert b"Listening" in listener.stderr.readline()
        cli.run("room", "send", "talk.flac", "--text", "news \x1b[2Jat ten")
        worker.wait_until(lambda: worker.get_module_health("rooms")["used_slots"] == 0)
        listener.send_signal(signal.SIGINT)
        stdout, stderr = wait_for_exit(listener)
    assert stdout == b"news [2Jat ten\n"
    assert "Recorded" in stderr
    assert re.search("market|bread|dinner", transcribe_audio(worker, (tmp_path / "room.wav").read_bytes()))


def test_status_lists_modules_without_an_api_key(cli):
    stdout, _ = cli.run("status", env={"GATEWAY_API_KEY": ""})
    assert re.search(
        r"^Status: ok\n.*\nwhisper +Whisper +ready +\d+/\d+ +0 +/api/asr-streaming$", stdout.decode(), re.M
    )
    for row in (
        r"whisper +cpu +int8 +openai/whisper-base +[0-9a-f]{12}",
        r"hibari +cpu +int8 +hibari-tts +\d+\.\d+\S*",
        r"piper +cpu +f32 +rhasspy/piper-voices +[0-9a-f]{12}",
        r"rooms +cpu +b?f\d\d +kyutai/mimi +[0-9a-f]{12}",
    ):
        assert re.search(rf"^{row} *$", stdout.decode(), re.M), stdout


@pytest.mark.parametrize(
    ("args", "input", "exit_code", "message"),
    [
        (["speak", "Hi", "-o", "x.docx"], b"", 2, "docx"),
        (["speak", "Hi", "-o", "no/x.wav"], b"", 1, "No such file"),
        (["speak", "Hi", "-o", "/dev/full", "-f", "mp3"], b"", 1, "No space left"),
        (["speak", "-o", "x.wav"], b" \n", 1, "no words to synthesize"),
        (["speak", "-o", "x.wav"], "Hi there".encode("utf-16"), 1, "not UTF-8"),
        (["transcribe"], b"this is not audio", 1, "cannot be decoded"),
        (["transcribe", "a.wav", "b/a.mp3", "-d", "out"], b"", 2, "would both"),
        (["room", "send", "x.wav", "-r", "attic"], b"", 1, "one of lobby"),
    ],
)
def test_invalid_input_prints_an_error_and_sets_the_exit_code(cli, args, input, exit_code, message):
    stdout, stderr = cli.run(*args, input=input, exit_code=exit_code)
    assert (stdout, message in stderr) == (b"", True), stderr


def test_exit_codes_for_an_invalid_key_and_an_unreachable_server(cli):
    assert "GATEWAY_API_KEY" in cli.run("speak", "Hi", env={"GATEWAY_API_KEY": "wrong"}, exit_code=4)[1]
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        assert (
            "cannot reach"
            in cli.run("status", "--url", f"127.0.0.1:{unused_socket.getsockname()[1]}", exit_code=3)[1]
        )


@pytest.mark.parametrize(
    "options", [("--model", "whisper"), ("--model", "piper"), ("--model", "rooms"), ("--listeners",)]
)
def test_bench_runs_a_trial_and_reports_latency(cli, worker, options):
    """Whether the trial passes depends on the machine's speed, so both outcomes are accepted."""
    with cli.start("bench", worker.url, *options, "--seconds", "2", "--most", "1") as process:
        stdout, stderr = process.communicate(timeout=120)
    assert re.search(rb"1 for 2 s: .*\(p50 [\d.]+ ms", stderr), stderr
    if process.returncode == 0:
        assert json.loads(stdout).items() >= {"streams": 1, "failure": None}.items()
    else:
        failure = json.loads(stdout)["failure"]
        assert stderr.endswith(f"Error: the trial failed with a single stream: {failure}\n".encode())
