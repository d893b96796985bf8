// The WebSocket protocol of rooms and duplex models. Byte 0 of a message tags it as Ogg Opus, text or an error.
import { connectWebSocket, formatErrorMessage } from "./api.js";
import { SAMPLE_RATE, StreamPlayer, requireSecureContext } from "./audio.js";
import { onAbort, showLevel } from "./dom.js";
import { OggReader, OggWriter } from "./ogg.js";

const [AUDIO_TAG, TEXT_TAG, ERROR_TAG] = [1, 2, 5];
const OPUS_SAMPLE_RATE = 48_000;
const JITTER_BUFFER_SECONDS = 0.16;
const MAX_BUFFERED_SECONDS = 2; // further audio is dropped, to bound the latency

/** Plays the received audio, shows its level on `meter`, and passes text to `onText`. `sendAudio` takes a PCM frame. */
export async function connectOpusSocket(module, path, query, signal, { meter, onText }) {
  requireSecureContext("Opus playback");
  const player = new StreamPlayer(OPUS_SAMPLE_RATE, JITTER_BUFFER_SECONDS, signal);
  const failure = Promise.withResolvers();
  const error = ({ message }) => failure.reject(new Error(`The browser's Opus codec failed: ${message}`));
  let meterResetTimer;

  const decoder = new AudioDecoder({
    error,
    output(audio) {
      const pcm = new Float32Array(audio.numberOfFrames);
      audio.copyTo(pcm, { planeIndex: 0, format: "f32-planar" });
      audio.close();
      if (player.bufferedSeconds < MAX_BUFFERED_SECONDS) player.play(pcm);
      showLevel(meter, pcm);
      clearTimeout(meterResetTimer);
      meterResetTimer = setTimeout(() => (meter.value = 0), 300);
    },
  });
  decoder.configure({ codec: "opus", sampleRate: OPUS_SAMPLE_RATE, numberOfChannels: 1 });
  onAbort(signal, () => decoder.state === "closed" || decoder.close());

  const reader = new OggReader();
  const socket = await connectWebSocket(module, path, query, signal, (bytes) => {
    const payload = bytes.subarray(1);
    if (bytes[0] === ERROR_TAG) throw new Error(formatErrorMessage(new TextDecoder().decode(payload)));
    if (bytes[0] === TEXT_TAG) onText(new TextDecoder().decode(payload));
    if (bytes[0] !== AUDIO_TAG) return;
    for (const data of reader.read(payload)) {
      decoder.decode(new EncodedAudioChunk({ type: "key", timestamp: 0, data }));
    }
  });

  let encode;
  return {
    closed: Promise.race([socket.closed, failure.promise]),
    sendAudio: (pcm) => (encode ??= startEncoder(socket, signal, error))(pcm),
  };
}

function startEncoder(socket, signal, error) {
  const writer = new OggWriter();
  const sendPages = (pages) => socket.send(new Uint8Array([AUDIO_TAG, ...pages]));
  const encoder = new AudioEncoder({
    error,
    output(chunk) {
      const packet = new Uint8Array(chunk.byteLength);
      chunk.copyTo(packet);
      sendPages(writer.buildPage(packet, chunk.duration));
    },
  });
  const audioFormat = { sampleRate: SAMPLE_RATE, numberOfChannels: 1 };
  encoder.configure({ codec: "opus", bitrate: 48_000, ...audioFormat });
  onAbort(signal, () => encoder.state === "closed" || encoder.close());
  sendPages(writer.buildHeaderPages(SAMPLE_RATE));
  let sampleCount = 0;
  return (data) => {
    const timestamp = (sampleCount / SAMPLE_RATE) * 1e6;
    const audio = new AudioData({ format: "f32", numberOfFrames: data.length, timestamp, data, ...audioFormat });
    encoder.encode(audio);
    audio.close();
    sampleCount += data.length;
  };
}
