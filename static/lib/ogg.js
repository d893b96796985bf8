// Ogg pages around Opus packets (RFC 3533 and 7845). WebCodecs has the codec but not the container.

const HEADER_BYTES = 27;
const encodeAscii = (text) => new TextEncoder().encode(text);

/** Yields the audio packets of a stream that arrives in chunks of any size. */
export class OggReader {
  #unparsed = new Uint8Array();
  #packet = [];
  #pendingHeaderCount = 2;

  *read(bytes) {
    let data = new Uint8Array([...this.#unparsed, ...bytes]);
    while (data.length >= HEADER_BYTES) {
      let offset = HEADER_BYTES + data[26];
      const sizes = data.subarray(HEADER_BYTES, offset);
      if (data.length < sizes.reduce((sum, size) => sum + size, offset)) break;
      for (const size of sizes) {
        this.#packet.push(...data.subarray(offset, (offset += size)));
        if (size === 255) continue; // the packet continues in the next segment
        if (this.#pendingHeaderCount-- <= 0) yield new Uint8Array(this.#packet);
        this.#packet = [];
      }
      data = data.subarray(offset);
    }
    this.#unparsed = data;
  }
}

/** Writes one mono packet per page. */
export class OggWriter {
  #sequence = 0;
  #granule = 0; // samples at 48 kHz

  buildHeaderPages(sampleRate) {
    const head = new Uint8Array(19);
    head.set([...encodeAscii("OpusHead"), 1, 1]);
    new DataView(head.buffer).setUint32(12, sampleRate, true);
    const tags = new Uint8Array(16);
    tags.set(encodeAscii("OpusTags"));
    return [...this.buildPage(head, 0), ...this.buildPage(tags, 0)];
  }

  buildPage(packet, microseconds) {
    const sizes = [...Array(Math.floor(packet.length / 255)).fill(255), packet.length % 255];
    const page = new Uint8Array([...Array(HEADER_BYTES - 1).fill(0), sizes.length, ...sizes, ...packet]);
    const view = new DataView(page.buffer);
    page.set([...encodeAscii("OggS"), 0, this.#sequence ? 0 : 2]);
    view.setBigUint64(6, BigInt((this.#granule += Math.round(microseconds * 0.048))), true);
    view.setUint32(18, this.#sequence++, true);
    view.setUint32(22, computeCrc(page), true);
    return page;
  }
}

function computeCrc(bytes) {
  let crc = 0;
  for (const byte of bytes) {
    crc ^= byte << 24;
    for (let bit = 0; bit < 8; bit++) crc = (crc << 1) ^ (crc < 0 ? 0x04c11db7 : 0);
  }
  return crc >>> 0;
}
