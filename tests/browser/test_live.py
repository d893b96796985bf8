"""Rooms, Talk and Status."""

import os
import re
import subprocess

from playwright.sync_api import expect
from websockets.sync.client import connect

from testing.worker import API_KEY, GATEWAY_COMMAND
from tests.browser.console import transcribe_file


def test_room_plays_audio_and_shows_text_and_listener_count(open_console, worker, speech_file):
    console = open_console(worker, "Rooms")
    room = console.panel.get_by_role("listitem")
    expect(room).to_contain_text("0 listeners")
    console.get_button("Listen").click()
    expect(room).to_contain_text("1 listener ·")
    command = [*GATEWAY_COMMAND, "room", "send", speech_file, "--text", "<i>On air</i>", "--url", worker.url]
    with subprocess.Popen(command, env=os.environ | {"GATEWAY_API_KEY": API_KEY}) as sender:
        expect(console.words).to_have_text("<i>On air</i>")
        expect(room).to_contain_text("producer connected")
    assert sender.returncode == 0
    assert re.search("children|market|bread", transcribe_file(worker, console.get_played_wav()))
    console.get_button("Leave").click()
    expect(room).to_contain_text("0 listeners")


def test_talk_sends_the_microphone_and_plays_the_reply(open_console, tiny_worker, worker, tmp_path):
    console, sent_frames = open_console(tiny_worker, "Talk"), []
    console.page.on(
        "websocket", lambda socket: socket.on("framesent", lambda frame: sent_frames.append(frame))
    )
    console.get_button("Start conversation").click()
    expect(console.words).to_have_text(re.compile(r"\w"))
    console.wait_for_meter("Output")
    console.wait_until(lambda: len(sent_frames) > 400 and console.get_played_seconds() > 1)
    console.get_button("End conversation").click()
    console.wait_until(lambda: tiny_worker.get_module_health("lm")["used_slots"] == 0)
    # The tiny model's output is noise, so a real STT model checks what the page encoded.
    assert {frame[0] for frame in sent_frames} == {1}
    assert re.search(
        "children|market|bread", transcribe_file(worker, b"".join(frame[1:] for frame in sent_frames))
    )
    assert "First word:" in console.run_snippet("Python", tmp_path)


def test_panel_without_module_shows_empty_state(open_console, worker):
    console = open_console(worker, "Talk")
    expect(console.panel.get_by_text('type = "Lm"')).to_be_visible()
    expect(console.panel.get_by_role("button")).to_have_count(0)


def test_status_charts_slots_and_step_time(open_console, worker):
    console = open_console(worker, "Status")
    expect(console.panel.get_by_role("article")).to_have_count(4)
    card = console.panel.get_by_role("article", name="rooms")
    steps, slots = card.locator("figure").all()
    expect(card).to_contain_text("Ready")
    expect(steps).to_contain_text("80 ms budget")
    with connect(worker.get_websocket_url("/api/mimi/send", room_id="lobby")) as producer:
        expect(slots).to_contain_text("1 of 1")
        console.wait_until(
            lambda: producer.send(b"\x09" + bytes(32)) or "ms" in steps.locator("b").text_content()
        )
    assert "M" in "".join(path.get_attribute("d") for path in steps.locator("path").all())
    expect(slots).to_contain_text("0 of 1")
