// Sentence marks and unspaced scripts, as in gateway/text/boundaries.py.

export const SENTENCE_MARKS = "!?。！？؟।॥.…";
export const CLOSING_MARKS = "\"')]»”’」』）";

const CJK_RANGES = "\u2e80-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\u{20000}-\u{3ffff}";
const SOUTHEAST_ASIAN_RANGES = "\u0e00-\u109f\u1780-\u17ff";
export const CJK_CHARACTER = new RegExp(`[${CJK_RANGES}]`, "u");
export const UNSPACED_CHARACTER = new RegExp(`[${CJK_RANGES}${SOUTHEAST_ASIAN_RANGES}]`, "u");

/** Returns a space, or nothing at the start of the text and next to an unspaced script. */
export function getWordSeparator(previousText, text) {
  if (!previousText || !text) return "";
  return UNSPACED_CHARACTER.test([...previousText].at(-1) + [...text][0]) ? "" : " ";
}
