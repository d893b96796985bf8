"""A page object for the console."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

from testing import kyutai
from testing.worker import API_KEY

# A headless browser has no audio output, so this records the buffers that the page plays.
_RECORD_PLAYBACK_SCRIPT = """
window.played = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  played.push(this.buffer);
  start.call(this, when);
};
"""


class Console:
    def __init__(self, page, worker):
        self.page, self.worker, self.errors = page, worker, []
        self.panel = page.get_by_role("tabpanel")
        self.words = self.panel.locator(".words")
        self.notice = self.panel.get_by_role("alert")
        page.set_default_timeout(90_000)
        page.add_init_script(_RECORD_PLAYBACK_SCRIPT)
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("console", lambda message: "Policy" in message.text and self.errors.append(message.text))
        page.on("request", lambda request: worker.url in request.url or self.errors.append(request.url))

    def open_tab(self, tab):
        self.page.get_by_role("tab", name=tab).click()
        expect(self.page.locator("#status .module").first).to_be_attached()  # /health has been fetched

    def get_button(self, name):
        return self.panel.get_by_role("button", name=name, exact=True)

    def wait_for_meter(self, label, minimum=0.0, maximum=2.0):
        meter = self.panel.get_by_role("meter", name=label)
        self.wait_until(lambda: minimum < meter.evaluate("meter => meter.value") < maximum)

    def wait_until(self, condition):
        # Waiting on the page lets Playwright deliver its events.
        self.worker.wait_until(lambda: self.page.wait_for_timeout(1) or condition(), timeout=90)

    def download_file(self, name):
        with self.page.expect_download() as download_info:
            self.get_button(name).click()
        return download_info.value.suggested_filename, Path(download_info.value.path()).read_bytes()

    def get_played_seconds(self):
        return self.page.evaluate("played.reduce((sum, buffer) => sum + buffer.duration, 0)")

    def get_played_wav(self):
        rate = self.page.evaluate("played[0].sampleRate")
        samples = self.page.evaluate("played.flatMap((buffer) => [...buffer.getChannelData(0)]).join()")
        return kyutai.encode_audio(np.array(samples.split(","), np.float32)[:: rate // kyutai.SAMPLE_RATE])

    def run_snippet(self, language, directory):
        """Run the panel's snippet for `language` in `directory`, and return its output."""
        code = self.panel.get_by_label(language, exact=True).text_content()
        assert API_KEY not in code
        program = sys.executable if language == "Python" else "bash"
        env = os.environ | {"GATEWAY_API_KEY": API_KEY}
        return subprocess.check_output([program, "-c", code], cwd=directory, env=env, text=True, timeout=120)


def transcribe_file(worker, file):
    return kyutai.normalize_transcript(
        worker.http.post("/v1/audio/transcriptions", files={"file": file}).json()["text"]
    )
