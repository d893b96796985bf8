// Builds a transcript's segments, `{text, start, end, words}`, from its words, `{text, start, end}`.
import { CLOSING_MARKS, SENTENCE_MARKS, getWordSeparator } from "./boundaries.js";

// As in gateway/text/transcript.py.
const MAX_SEGMENT_PAUSE_SECONDS = 1;
const MAX_SEGMENT_SECONDS = 30;
const DEFAULT_WORD_SECONDS = 0.4; // for a word whose end is never reported
const ABBREVIATED_TITLE = /(?<![\p{L}\p{N}_])(?:Mr|Mrs|Ms|Dr).$/u;

export const joinWords = (words) =>
  words.map(({ text }, index) => getWordSeparator(words[index - 1]?.text, text) + text).join("");

const roundTimes = (word) => ({ ...word, start: Number(word.start.toFixed(3)), end: Number(word.end.toFixed(3)) });

function isSentenceEnd(word) {
  while (word && CLOSING_MARKS.includes(word.at(-1))) word = word.slice(0, -1);
  return word !== "" && SENTENCE_MARKS.includes(word.at(-1)) && !ABBREVIATED_TITLE.test(word);
}

export function isSegmentComplete(words, nextStart) {
  const last = words.at(-1);
  return (
    nextStart - (last.end ?? last.start + DEFAULT_WORD_SECONDS) >= MAX_SEGMENT_PAUSE_SECONDS ||
    nextStart - words[0].start >= MAX_SEGMENT_SECONDS ||
    isSentenceEnd(last.text)
  );
}

/** For a live stream, which has no segments. It follows the server's TranscriptBuilder. `end` may be missing. */
export function groupIntoSegments(words) {
  const groups = [];
  for (const { text, start, end = start + DEFAULT_WORD_SECONDS } of words) {
    if (!text.trim()) continue;
    const previous = groups.at(-1)?.at(-1);
    if (previous) previous.end = Math.max(previous.start, Math.min(previous.end, start));
    if (!previous || isSegmentComplete(groups.at(-1), start)) groups.push([]);
    groups.at(-1).push({ text: text.replace(/\s+/g, " ").trim(), start, end: Math.max(end, start) });
  }
  return groups
    .map((group) => group.map(roundTimes))
    .map((group) => ({ text: joinWords(group), start: group[0].start, end: group.at(-1).end, words: group }));
}

/** For a verbose_json response, which lists the words separately from their `segments`. */
export function assignWordsToSegments(segments, words) {
  const wordsByChannel = Map.groupBy(words, ({ channel }) => channel);
  const assigned = new Map();
  for (const [channel, channelSegments] of Map.groupBy(segments, (segment) => segment.channel)) {
    const channelWords = wordsByChannel.get(channel) ?? [];
    let wordIndex = 0;
    for (const [segmentIndex, segment] of channelSegments.entries()) {
      const firstIndex = wordIndex;
      wordIndex = findSegmentEnd(segment, channelSegments[segmentIndex + 1], channelWords, firstIndex);
      assigned.set(segment, channelWords.slice(firstIndex, wordIndex));
    }
  }
  return segments.map((segment) => {
    const { text, start, end, channel } = segment;
    return { text: text.trim(), start, end, channel, words: assigned.get(segment) };
  });
}

/** Returns the index after the last word of a segment whose first word is at `wordIndex`. */
function findSegmentEnd({ text, end }, nextSegment, words, wordIndex) {
  for (let offset = 0; words[wordIndex]?.start <= end; wordIndex++) {
    const word = words[wordIndex];
    const index = text.indexOf(word.text, offset);
    // Segments may touch or overlap, so the time alone does not identify the next one's first word.
    if (index < 0 && word.start >= nextSegment?.start) break;
    if (index >= 0) offset = index + word.text.length;
  }
  return wordIndex;
}

/** Returns null for audio that was not split into channels. */
export const getSpeakerName = (channel) => (channel === undefined ? null : `Channel ${channel}`);
