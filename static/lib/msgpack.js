// The subset of MessagePack that the Kyutai routes use.
import { formatErrorMessage } from "./api.js";

const packString = (string) => [0xa0 | string.length, ...new TextEncoder().encode(string)];
const packHeader = (type, field) => [0x82, ...packString("type"), ...packString(type), ...packString(field)];

export const MARKER_MESSAGE = new Uint8Array([...packHeader("Marker", "id"), 1]);

export function packAudio(pcm) {
  const header = [...packHeader("Audio", "pcm"), 0xdc, pcm.length >> 8, pcm.length & 255];
  const bytes = new Uint8Array(header.length + 5 * pcm.length).fill(0xca);
  bytes.set(header);
  const view = new DataView(bytes.buffer);
  pcm.forEach((sample, index) => view.setFloat32(header.length + 5 * index + 1, sample));
  return bytes;
}

const NUMBER_READERS = {
  0xca: ["getFloat32", 4], 0xcb: ["getFloat64", 8],
  0xcc: ["getUint8", 1], 0xcd: ["getUint16", 2], 0xce: ["getUint32", 4], 0xcf: ["getBigUint64", 8],
  0xd0: ["getInt8", 1], 0xd1: ["getInt16", 2], 0xd2: ["getInt32", 4], 0xd3: ["getBigInt64", 8],
};

/** Decodes one server message. A message of type Error is thrown. */
export function unpackMessage(bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset);
  let offset = 0;
  const readNumber = (tag) => {
    const [getter, size] = NUMBER_READERS[tag];
    return Number(view[getter]((offset += size) - size));
  };
  const readString = (length) => new TextDecoder().decode(bytes.subarray(offset, (offset += length)));
  const readArray = (length) => Array.from({ length }, readValue);

  function readValue() {
    const tag = bytes[offset++];
    if (tag in NUMBER_READERS) return readNumber(tag);
    if (tag < 0x80) return tag;
    if (tag < 0x90) return Object.fromEntries(Array.from({ length: tag & 15 }, () => [readValue(), readValue()]));
    if (tag < 0xa0) return readArray(tag & 15);
    if (tag < 0xc0) return readString(tag & 31);
    if (tag >= 0xe0) return tag - 256;
    // The length of a str8 to str32, array16 or array32 is encoded like the unsigned integer of that width.
    if (tag >= 0xd9 && tag <= 0xdb) return readString(readNumber(tag - 0xd9 + 0xcc));
    if (tag === 0xdc || tag === 0xdd) return readArray(readNumber(tag - 0xdc + 0xcd));
    throw new Error("The server sent a message that the console cannot decode.");
  }

  const message = readValue();
  if (message.type === "Error") throw new Error(formatErrorMessage(message.message));
  return message;
}
