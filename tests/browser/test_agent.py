"""Talk with an agent. The microphone repeats one sentence, and so interrupts each long reply."""

import re

import pytest
from playwright.sync_api import expect

from testing.fake_chat import DEFAULT_TEXT, ScriptedReply
from tests.agent.conftest import INSTRUCTIONS
from tests.agent.session import list_messages
from tests.browser.console import transcribe_file

pytestmark = pytest.mark.usefixtures("chat")
LONG_REPLY = "<b>Welcome</b>. " + "The bakery on the corner sells fresh rolls every morning. " * 6


def test_talk_shows_both_sides_the_latency_and_the_interruption(
    open_console, agent_worker, chat_server, tmp_path
):
    chat_server.respond = lambda body: ScriptedReply(LONG_REPLY)
    console = open_console(agent_worker, "Talk")
    instructions = console.panel.get_by_label("Instructions")
    expect(instructions).to_have_value(INSTRUCTIONS)
    console.panel.get_by_label("Voice").select_option("heart")
    console.get_button("Start conversation").click()
    user, agent = (console.words.get_by_role("article", name=name) for name in ("You", "Agent"))
    expect(user.first).to_contain_text(re.compile("market|bread"))
    expect(agent.first).to_contain_text("<b>Welcome</b>.")
    expect(agent.locator(".latency").first).to_have_text(
        re.compile(r"\d+ ms Recognition \d+ Language model \d+ Voice \d+ End of turn \d+")
    )
    console.wait_for_meter("Output")
    instructions.fill("Talk like a pirate.")
    # On a busy machine, the first replies may be interrupted before their second sentence is synthesized.
    interrupted = agent.filter(has=console.page.locator("del", has_text="every morning.")).first
    played_text = interrupted.locator("p").evaluate("node => node.firstChild.textContent")
    chat_server.requests.clear()
    console.wait_until(lambda: chat_server.requests)
    messages = list_messages(chat_server.requests[-1])
    assert messages[0] == ("system", "Talk like a pirate.")
    assert any(text.startswith(played_text) for role, text in messages if role == "assistant")
    assert ("assistant", LONG_REPLY.strip()) not in messages
    console.get_button("End conversation").click()
    console.page.evaluate("played.splice(40)")  # enough for two sentences, and quick to transfer
    assert "bakery" in transcribe_file(agent_worker, console.get_played_wav())
    chat_server.reset()
    assert console.run_snippet("Python", tmp_path) == DEFAULT_TEXT


def test_talk_shows_a_failed_response_and_stays_connected(open_console, agent_worker):
    console = open_console(agent_worker, "Talk")
    console.panel.get_by_label("Model").select_option("unreachable")
    console.get_button("Start conversation").click()
    expect(console.notice).to_contain_text("The language model is unreachable")
    assert agent_worker.get_module_health("unreachable")["used_slots"] == 1
    console.get_button("End conversation").click()
