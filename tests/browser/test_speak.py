import re

from playwright.sync_api import expect

from testing import kyutai
from tests.browser.console import transcribe_file


def test_speech_is_played_highlighted_and_downloaded(open_console, worker, tmp_path):
    console, text = (
        open_console(worker, "Speak"),
        'It\'s a "fine" morning, <b>$HOME</b>. The market opens early.',
    )
    expect(console.panel.get_by_label("Voice").first).to_have_value("heart")
    expect(console.panel.get_by_text("Cloned voices")).to_be_hidden()
    console.words.evaluate("""container => {
        window.highlightedIndexes = [];
        const record = () =>
            highlightedIndexes.push([...container.children].indexOf(container.querySelector(".current")));
        new MutationObserver(record).observe(container, { attributes: true, subtree: true });
    }""")
    console.panel.get_by_label("Text").fill(text)
    console.get_button("Speak").click()
    expect(console.panel.locator("[data-metric=first-audio]")).to_have_text(re.compile(r"^\d+ ms$"))
    expect(console.get_button("Speak")).to_be_visible()

    expect(console.words).to_have_text(text)
    highlighted_indexes = [index for index in console.page.evaluate("highlightedIndexes") if index >= 0]
    assert len(set(highlighted_indexes)) > 2
    assert highlighted_indexes == sorted(highlighted_indexes)
    name, file = console.download_file("Download WAV")
    assert (name, "market" in transcribe_file(worker, file)) == ("speech.wav", True)
    assert abs(kyutai.decode_audio(file) - kyutai.decode_audio(console.get_played_wav())).max() < 1e-3

    console.run_snippet("curl", tmp_path)
    assert "market" in transcribe_file(worker, (tmp_path / "speech.mp3").read_bytes())
    assert "Spoken(text='<b>$HOME</b>.'" in console.run_snippet("Python", tmp_path)


def test_playback_starts_before_the_end_and_stop_frees_the_slot(open_console, worker):
    console = open_console(worker, "Speak")
    console.panel.get_by_label("Text").fill("This goes on for a very long time. " * 3000)
    console.page.keyboard.press("Control+Enter")
    expect(console.words.locator(".current")).to_be_visible()
    assert worker.get_module_health("hibari")["used_slots"] == 1
    console.get_button("Stop").click()
    expect(console.get_button("Download WAV")).to_be_enabled()
    expect(console.words.locator(".current")).to_have_count(0)
    console.wait_until(lambda: worker.get_module_health("hibari")["used_slots"] == 0)


def test_voice_is_cloned_used_and_removed(open_console, tiny_worker, speech_file):
    console = open_console(tiny_worker, "Speak")
    menu = console.panel.get_by_role("combobox", name="Voice")
    console.panel.get_by_label("Recording").set_input_files(speech_file)
    console.panel.get_by_label("Name").fill("<b>me</b>")
    console.get_button("Add voice").click()
    expect(console.notice).to_contain_text("letters, digits")
    console.panel.get_by_label("Name").fill("my-voice")
    console.get_button("Add voice").click()
    expect(menu).to_have_value("my-voice")

    console.panel.get_by_label("Text").fill("the quick brown fox")
    with console.page.expect_websocket(lambda socket: "voice=my-voice" in socket.url):
        console.get_button("Speak").click()
    expect(console.get_button("Download WAV")).to_be_enabled()

    console.page.once("dialog", lambda dialog: dialog.accept())
    console.get_button("Remove my-voice").click()
    expect(menu).not_to_contain_text("my-voice")
    assert "my-voice" not in tiny_worker.http.get("/v1/audio/voices").text
