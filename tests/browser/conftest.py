"""The console in Debian's Chromium. Collected only if named as an argument, as by `make test-browser`."""

import os
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from testing import kyutai, tiny_kyutai
from testing.worker import API_KEY, Worker
from tests.agent.conftest import agent_worker, chat, chat_server  # noqa: F401
from tests.browser.console import Console

TEST_DIRECTORY = Path(__file__).parent
expect.set_options(timeout=90_000)


def pytest_ignore_collect(config):
    is_requested = any(
        Path(arg.partition("::")[0]).resolve().is_relative_to(TEST_DIRECTORY) for arg in config.args
    )
    return None if is_requested else True


@pytest.fixture(scope="session")
def tiny_worker(tmp_path_factory):
    """Tiny Kyutai models, for what the default config lacks: cloning, duplex and frame-based STT."""
    directory = tmp_path_factory.mktemp("tiny")
    (directory / "site").mkdir()
    (directory / "site" / "index.html").write_text("<title>Our own site</title>")
    top_level_keys = (
        'authorized_ids = ["$GATEWAY_API_KEY", "k+é/&=y"]\nstatic_dir = "site"\ndata_dir = "data"\n'
    )
    modules = (
        tiny_kyutai.build_tts_config(directory)
        + tiny_kyutai.build_lm_config(directory)
        + tiny_kyutai.build_asr_config(directory, batch_size=1)
    )
    with Worker(directory, top_level_keys + modules) as worker:
        yield worker
    assert "Traceback" not in worker.output, worker.output


@pytest.fixture(scope="session")
def speech_file(tmp_path_factory, speech):
    file = tmp_path_factory.mktemp("microphone") / "speech.wav"
    file.write_bytes(
        kyutai.encode_audio(np.concatenate([kyutai.make_silence(1), speech, kyutai.make_silence(2)]))
    )
    return file


@pytest.fixture(scope="session")
def browser(speech_file):
    """Its fake microphone plays `speech_file` in a loop."""
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={speech_file}"]
    with sync_playwright() as playwright:
        chromium = os.environ.get("CHROMIUM", "/usr/bin/chromium")
        yield playwright.chromium.launch(executable_path=chromium, args=[*flags, "--deny-permission-prompts"])


@pytest.fixture
def open_console(browser):
    """A script error, a CSP violation or a request to another server fails the test."""
    consoles = []

    def create_console(worker, tab=None, *, path=f"/console/#key={API_KEY}", **options):
        context = browser.new_context(**{"permissions": ["microphone"]} | options)
        consoles.append(console := Console(context.new_page(), worker))
        console.page.goto(worker.url + path)
        if tab:
            console.open_tab(tab)
        return console

    yield create_console
    for console in consoles:
        console.page.context.close()
    assert [error for console in consoles for error in console.errors] == []
