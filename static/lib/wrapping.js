// Line wrapping by display width, as gateway/text/wrapping.py does on the server.
import { CJK_CHARACTER, UNSPACED_CHARACTER } from "./boundaries.js";

const WIDE = /[\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff01-\uff60\uffe0-\uffe6\u{20000}-\u{3ffff}\p{Emoji_Presentation}]/u;
const ZERO_WIDTH = /[\p{Mn}\p{Me}\p{Cf}]/u;
const NO_LINE_START = /^[、。，．・：；！？,.:;!?%％…ー〜々ゝゞぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮะาำๅๆະາຳ\p{Pe}\p{Pf}\p{M}\p{Cf}]/u;
const NO_LINE_END = /[เแโใไເແໂໃໄ\u17d2\u1039\p{Ps}\p{Pi}]$/u;

const getCharacterWidth = (character) => (ZERO_WIDTH.test(character) ? 0 : WIDE.test(character) ? 2 : 1);

export const getDisplayWidth = (text) => [...text].reduce((sum, character) => sum + getCharacterWidth(character), 0);

/** Returns false if a break would separate a mark, bracket or punctuation from its character. */
export const canBreakBetween = (before, after) =>
  before.endsWith(" ") || !(NO_LINE_START.test(after) || NO_LINE_END.test(before));

function splitWord(word) {
  const units = [];
  let previous = "";
  for (const character of word) {
    const isUnspaced = UNSPACED_CHARACTER.test(previous + character);
    if (!previous || (isUnspaced && canBreakBetween(previous, character))) units.push("");
    units[units.length - 1] += character;
    previous = character;
  }
  return units;
}

/** A word of a spaced script is never broken, even if it is wider than `maxWidth`. */
export function wrapText(text, maxWidth) {
  const lines = [""];
  for (const word of text.split(" ")) {
    const isBreakable = CJK_CHARACTER.test(word) || getDisplayWidth(word) > maxWidth;
    for (const [index, unit] of (isBreakable ? splitWord(word) : [word]).entries()) {
      const line = lines.at(-1);
      const extended = line + (line && !index ? " " : "") + unit;
      if (line && getDisplayWidth(extended) > maxWidth) lines.push(unit);
      else lines[lines.length - 1] = extended;
    }
  }
  return lines;
}
