"""The opt-in messages of the Kyutai speech-to-text routes."""

from gateway.protocols.kyutai.transcript_messages import TranscriptSerializer
from gateway.streams import Transcript, TranscriptSegment, Word

ONE, TWO = Word("one", 1, 2, confidence=0.98765), Word("two", 2, 3)
FINAL = Transcript(0, [ONE, TWO], True, 2, [TranscriptSegment("one two", 1, 3, [ONE, TWO], "en")])


def serialize_transcripts(*transcripts, includes_confidence=False):
    serializer = TranscriptSerializer(includes_confidence=includes_confidence)
    return [message for transcript in transcripts for message in serializer.iter_messages(transcript)]


def test_confidence_and_segments_are_opt_in():
    expected = [
        {"type": "Word", "text": "one", "start_time": 1},
        {"type": "EndWord", "stop_time": 2},
        {"type": "Word", "text": "two", "start_time": 2},
        {"type": "EndWord", "stop_time": 3},
    ]
    assert serialize_transcripts(FINAL) == expected
    expected[0]["confidence"] = 0.988
    segment = {"type": "Segment", "text": "one two", "start_time": 1, "stop_time": 3, "language": "en"}
    assert serialize_transcripts(FINAL, includes_confidence=True) == [*expected, segment]


def test_a_partial_has_the_words_after_the_stable_ones_and_is_cleared_once():
    revisions = [Transcript(0, [ONE, TWO], False, stable_word_count) for stable_word_count in (0, 1)]
    messages = serialize_transcripts(*revisions, FINAL, Transcript(1, [ONE], True, 1))
    assert messages[3]["words"] == [{"text": "two", "start_time": 2, "stop_time": 3}]
    assert [(message["type"], message["text"]) for message in messages if "text" in message] == [
        ("Partial", "one two"),
        ("Word", "one"),
        ("Partial", "two"),
        ("Word", "two"),
        ("Partial", ""),
        ("Word", "one"),
    ]
