"""The response to POST /v1/listen: channels, utterances and paragraphs."""

import math
import uuid
from typing import Any

from gateway.protocols.deepgram.formatting import TaggedWord, build_alternative, format_words, rank_languages
from gateway.protocols.deepgram.options import ListenOptions
from gateway.protocols.deepgram.request import ListenRequest
from gateway.services.multichannel_transcription import MultichannelTranscription
from gateway.services.transcription import FileTranscription
from gateway.streams import Capabilities, Transcript, TranscriptSegment
from gateway.text.boundaries import SENTENCE_MARKS
from gateway.text.transcript import TranscriptBuilder, add_leading_space

_PARAGRAPH_PAUSE_SECONDS = 1.5
_MAX_PARAGRAPH_SENTENCES = 5


def build_response_body(
    request: ListenRequest, transcription: FileTranscription | MultichannelTranscription
) -> dict[str, Any]:
    options, segments = request.options, transcription.result.segments
    channel_count = transcription.channel_count if isinstance(transcription, MultichannelTranscription) else 1
    channels = [
        format_words((item for item in segments if (item.channel or 0) == index), options, request.language)
        for index in range(channel_count)
    ]
    results = {"channels": [_build_channel(words, options) for words in channels]}
    if options.utterances:
        utterances = [
            utterance
            for index, words in enumerate(channels)
            for utterance in _build_utterances(words, index, options)
        ]
        results["utterances"] = sorted(utterances, key=lambda utterance: utterance["start"])
    metadata = request.build_metadata(transcription.duration, channel_count)
    if damage := transcription.timeline.damage:
        metadata["warnings"] = [
            {"parameter": "audio", "type": "damaged_audio", "message": item.message} for item in damage
        ]
    return {"metadata": metadata, "results": results}


def _build_channel(words: list[TaggedWord], options: ListenOptions) -> dict[str, Any]:
    alternative = build_alternative(words, options)
    if options.paragraphs or options.smart_format:
        alternative["paragraphs"] = build_paragraphs(words)
    channel: dict[str, Any] = {"alternatives": [alternative]}
    if options.detects_language and (languages := rank_languages(words)):
        channel["detected_language"] = languages[0]
    return channel


def _build_utterances(words: list[TaggedWord], channel: int, options: ListenOptions) -> list[dict[str, Any]]:
    groups: list[list[TaggedWord]] = []
    previous_end = -math.inf
    for word, language in words:
        if word.start - previous_end >= options.utt_split:
            groups.append([])
        groups[-1].append((word, language))
        previous_end = word.end
    return [
        {
            "id": str(uuid.uuid4()),
            "channel": channel,
            "start": round(group[0][0].start, 3),
            "end": round(group[-1][0].end, 3),
            **build_alternative(group, options),
        }
        for group in groups
    ]


def _split_sentences(words: list[TaggedWord]) -> list[TranscriptSegment]:
    """A model's segments may hold several sentences. Given only words, the builder splits at each."""
    builder = TranscriptBuilder(Capabilities(segments=False))
    builder.add_transcript(Transcript(0, [word for word, _ in words], True, len(words)))
    builder.finish(math.inf)
    sentences: list[TranscriptSegment] = []
    for segment in builder.segments:
        last = sentences[-1] if sentences else None
        # It also splits at pauses, which is undone where the sentence evidently continues.
        if last and segment.text[0].islower() and not last.text.endswith(SENTENCE_MARKS):
            last.text += add_leading_space(last.text, segment.text)
            last.words += segment.words
            last.end = segment.end
        else:
            sentences.append(segment)
    return sentences


def build_paragraphs(words: list[TaggedWord]) -> dict[str, Any]:
    paragraphs: list[dict[str, Any]] = []
    texts: list[str] = []
    for sentence in _split_sentences(words):
        if (
            not paragraphs
            or sentence.start - paragraphs[-1]["end"] >= _PARAGRAPH_PAUSE_SECONDS
            or len(paragraphs[-1]["sentences"]) == _MAX_PARAGRAPH_SENTENCES
        ):
            paragraphs.append({"sentences": [], "num_words": 0, "start": sentence.start})
            texts.append("")
        paragraph = paragraphs[-1]
        paragraph["sentences"].append({"text": sentence.text, "start": sentence.start, "end": sentence.end})
        paragraph["num_words"] += len(sentence.words)
        paragraph["end"] = sentence.end
        texts[-1] += add_leading_space(texts[-1], sentence.text)
    return {"transcript": "\n" + "\n\n".join(texts), "paragraphs": paragraphs}
