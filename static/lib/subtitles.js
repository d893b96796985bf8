// SubRip and WebVTT, identical to the output of gateway/text/subtitles.py. The server cannot provide them here:
// a live stream has no subtitle format, and each format of an upload would need another transcription.
import { getSpeakerName } from "./transcript.js";
import { canBreakBetween, getDisplayWidth, wrapText } from "./wrapping.js";

const MAX_LINE_COLUMNS = 42;
const TARGET_CUE_COLUMNS = 2 * MAX_LINE_COLUMNS - 10;
const TARGET_CUE_SECONDS = 7;
const MAX_PAUSE_SECONDS = 2;
const MIN_CUE_SECONDS = 0.001;
const SRT_SUBSTITUTIONS = { "<": "‹", ">": "›", "{": "(", "}": ")" };
const VTT_SUBSTITUTIONS = { "<": "&lt;", ">": "&gt;", "&": "&amp;" };

export function formatSrt(segments) {
  const formatSrtCue = (cue) => formatCue(cue, ",", cue.speaker ? `[${cue.speaker}] ` : "", SRT_SUBSTITUTIONS);
  return buildCues(segments).map((cue, index) => `${index + 1}\n${formatSrtCue(cue)}`).join("");
}

export function formatVtt(segments) {
  const formatVttCue = (cue) => formatCue(cue, ".", cue.speaker ? `<v ${cue.speaker}>` : "", VTT_SUBSTITUTIONS);
  return `WEBVTT\n\n${buildCues(segments).map(formatVttCue).join("")}`;
}

/** Returns them in order of start time. Only cues of different channels may overlap. */
function buildCues(segments) {
  const cues = [];
  const previousEnds = new Map();
  for (const segment of segments) {
    for (const cue of splitSegment(segment)) {
      const start = Math.max(cue.start, previousEnds.get(segment.channel) ?? 0);
      const end = Math.max(cue.end, start + MIN_CUE_SECONDS);
      previousEnds.set(segment.channel, end);
      cues.push({ text: cue.text, start, end, speaker: getSpeakerName(segment.channel) });
    }
  }
  return cues.sort((first, second) => first.start - second.start);
}

/** Splits `segment` between words: at each long pause, and then into cues of similar width. */
function* splitSegment(segment) {
  let [start, startIndex, boundaries] = [segment.start, 0, []];
  for (const boundary of findBoundaries(segment)) {
    if (boundary.nextStart - boundary.previousEnd > MAX_PAUSE_SECONDS) {
      const text = segment.text.slice(startIndex, boundary.index);
      yield* splitEvenly({ text, start, end: boundary.previousEnd }, startIndex, boundaries);
      [start, startIndex, boundaries] = [boundary.nextStart, boundary.index, []];
    } else {
      boundaries.push(boundary);
    }
  }
  yield* splitEvenly({ text: segment.text.slice(startIndex), start, end: segment.end }, startIndex, boundaries);
}

function* findBoundaries({ text, words }) {
  let offset = 0;
  for (const [wordIndex, nextWord] of words.slice(1).entries()) {
    const word = words[wordIndex];
    if ((offset = text.indexOf(word.text, offset)) < 0) return;
    offset += word.text.length;
    const index = text.indexOf(nextWord.text, offset);
    if (index > 0 && canBreakBetween(text.slice(0, index), text.slice(index))) {
      yield { index, previousEnd: word.end, nextStart: nextWord.start, nextWidth: getDisplayWidth(nextWord.text) };
    }
  }
}

/** `offset` is the index of the cue's text in its segment's. */
function* splitEvenly({ text, start, end }, offset, boundaries) {
  const width = getDisplayWidth(text);
  const partCount = Math.ceil(Math.max(width / TARGET_CUE_COLUMNS, (end - start) / TARGET_CUE_SECONDS));
  let [startIndex, cueCount] = [0, 1];
  for (const boundary of boundaries) {
    const index = boundary.index - offset;
    const midpoint = getDisplayWidth(text.slice(0, index)) + boundary.nextWidth / 2;
    if (index > startIndex && cueCount < partCount && midpoint > (width * cueCount) / partCount) {
      yield { text: text.slice(startIndex, index).trim(), start, end: boundary.previousEnd };
      [startIndex, start, cueCount] = [index, boundary.nextStart, cueCount + 1];
    }
  }
  yield { text: text.slice(startIndex).trim(), start, end };
}

function formatCue({ text, start, end }, separator, prefix, substitutions) {
  const lines = wrapText(text, MAX_LINE_COLUMNS).join("\n");
  const escaped = lines.replace(/[<>{}&]/g, (character) => substitutions[character] ?? character);
  return `${formatTimestamp(start, separator)} --> ${formatTimestamp(end, separator)}\n${prefix}${escaped}\n\n`;
}

function formatTimestamp(seconds, separator) {
  const milliseconds = Math.round(1000 * seconds);
  const hours = String(Math.floor(milliseconds / 3_600_000)).padStart(2, "0");
  return hours + new Date(milliseconds).toISOString().slice(13, 23).replace(".", separator);
}
