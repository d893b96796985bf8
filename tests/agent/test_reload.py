"""A conversation and a reload."""

from testing.fake_chat import DEFAULT_TEXT
from tests.agent.conftest import CONFIG, LIMITED_KEY, STT_SLOT_COUNT
from tests.agent.session import get_transcript, list_messages, open_session
from tests.reload import reload_config


def test_conversation_of_a_limited_key_moves_to_the_new_modules(client, chat, agent_worker, question):
    old_processes = [agent_worker.get_engine_process(name) for name in ("whisper", "hibari")]
    with open_session(client.with_options(api_key=LIMITED_KEY)) as session:
        session.send_speech(question)
        session.receive_until("response.done")
        toml = CONFIG.replace(
            f"batch_size = {STT_SLOT_COUNT}", f"batch_size = {STT_SLOT_COUNT}\npause_s = 0.61"
        )
        assert (
            reload_config(agent_worker, toml.replace('"Hibari"', '"Hibari"\nmax_pending = 99'))["state"]
            == "applied"
        )
        session.send_speech(question[:0], silence_seconds=0.1)
        agent_worker.wait_until(
            lambda: not any(process.is_running() for process in old_processes), timeout=20
        )
        session.send_speech(question)
        assert get_transcript(session.receive_until("response.done").response) == DEFAULT_TEXT
        assert [
            agent_worker.get_module_health(name)["used_slots"] for name in ("whisper", "hibari", "agent")
        ] == [1] * 3
    assert ["office" in text for role, text in list_messages(chat.requests[-1]) if role == "user"] == [
        True,
        True,
    ]
