"""API key handling, tabs, error messages and layout."""

from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from testing import kyutai
from testing.worker import API_KEY

TABS = ["Transcribe", "Speak", "Rooms", "Talk", "Status"]


def test_key_is_removed_from_url_survives_reload_and_is_not_stored(open_console, worker):
    console = open_console(worker, "Speak", path=f"/#key={API_KEY}")
    page = console.page
    page.reload()
    expect(console.panel.get_by_role("combobox", name="Voice")).to_have_value("heart")
    assert page.url == f"{worker.url}/#/speak"
    # What a script of another page of this origin can see, in the same tab.
    page.goto(f"{worker.url}/health")
    visible_state = page.evaluate("""async () => JSON.stringify([
        localStorage, sessionStorage, document.cookie, document.referrer, history.state, window.name,
        await indexedDB.databases(), navigation.entries().map((entry) => [entry.url, entry.getState()]),
    ])""")
    assert "/health" in visible_state
    assert API_KEY not in visible_state


def test_console_works_with_static_dir_and_non_ascii_key(open_console, tiny_worker):
    assert "Our own site" in tiny_worker.http.get("/").text
    console = open_console(tiny_worker, "Speak", path=f"/console#key={quote('k+é/&=y')}")
    expect(console.panel.get_by_role("combobox", name="Voice")).to_contain_text("ready")
    console.panel.get_by_label("Text").fill("the fox")
    console.get_button("Speak").click()
    expect(console.get_button("Download WAV")).to_be_enabled()


def test_invalid_key_shows_error_and_can_be_replaced(open_console, worker):
    console = open_console(worker, "Speak", path="/console/#key=wrong")
    expect(console.page.get_by_text("That API key is invalid.")).to_be_visible()
    console.get_button("Speak").click()
    expect(console.notice).to_have_text("The server did not accept the API key.")
    console.page.get_by_label("API key").fill(f" {API_KEY} ")
    console.page.keyboard.press("Enter")
    expect(console.panel.get_by_role("combobox", name="Voice")).to_have_value("heart")
    expect(console.page.get_by_label("API key")).to_be_hidden()
    console.open_tab("Rooms")
    expect(console.panel.get_by_role("listitem")).to_contain_text("lobby")


def test_denied_microphone_shows_error(open_console, worker):
    console = open_console(worker, "Transcribe", permissions=[])
    console.get_button("Start microphone").click()
    expect(console.notice).to_contain_text("Microphone access was denied.")
    expect(console.get_button("Start microphone")).to_be_visible()


def test_server_at_capacity_shows_error(open_console, tiny_worker):
    console = open_console(tiny_worker, "Transcribe")
    console.wait_until(lambda: tiny_worker.get_module_health("asr")["used_slots"] == 0)
    with connect(tiny_worker.get_websocket_url("/api/asr")) as websocket:
        assert kyutai.receive_message(websocket)["type"] == "Ready"
        console.get_button("Start microphone").click()
        expect(console.notice).to_have_text("The server is at capacity. Try again in a moment.")


def test_notice_tracks_loading_offline_and_recovery(open_console, worker):
    console = open_console(worker, "Status")
    page, notice = console.page, console.page.locator("#server-notice")
    loading_body = (
        worker.http.get("/health").text.replace('"ok"', '"loading"').replace(':"ready"', ':"loading"')
    )
    page.route("**/health", lambda route: route.fulfill(status=503, body=loading_body))
    expect(notice).to_contain_text("loading its models")
    expect(console.panel.get_by_role("article", name="piper")).to_contain_text("Loading")
    page.route("**/health", lambda route: route.abort())
    expect(notice).to_contain_text("is unreachable")
    page.unroute_all()
    expect(notice).to_be_hidden()


def test_tabs_support_keyboard_navigation(open_console, worker):
    console = open_console(worker)
    expect(console.panel).to_have_accessible_name("Transcribe")
    for key, tab in [
        ("Tab", "Transcribe"),
        ("ArrowRight", "Speak"),
        ("End", "Status"),
        ("ArrowRight", "Transcribe"),
    ]:
        console.page.keyboard.press(key)
        expect(console.page.get_by_role("tab", name=tab)).to_be_focused()
        expect(console.panel).to_have_accessible_name(tab)
    expect(console.panel.get_by_label("Model")).to_have_value("whisper")
    console.page.keyboard.press("Tab")
    expect(console.panel.get_by_label("Model")).to_be_focused()


@pytest.mark.parametrize(("width", "scheme"), [(340, "dark"), (1280, "light")])
def test_no_panel_overflows_the_viewport(open_console, worker, tiny_worker, tmp_path, width, scheme):
    """Also saves a screenshot of each panel in `tmp_path`."""
    for name, server in {"default": worker, "tiny": tiny_worker}.items():
        console = open_console(server, viewport={"width": width, "height": 800}, color_scheme=scheme)
        for tab in TABS:
            console.open_tab(tab)
            console.page.screenshot(path=tmp_path / f"{name}-{tab}.png", full_page=True)
            assert console.page.evaluate("document.documentElement.scrollWidth") <= width, tab
