// Microphone capture, the sample recording, streaming playback and WAV recording.
import { onAbort } from "./dom.js";

export const SAMPLE_RATE = 24_000;
export const FRAME_SAMPLES = 1920;

const MICROPHONE_ERRORS = {
  NotAllowedError: "Microphone access was denied. Allow it in the browser's site settings, then try again.",
  NotFoundError: "No microphone was found.",
  NotReadableError: "The microphone cannot be opened. Another program may be using it.",
};

export const encodeS16 = (pcm) => Int16Array.from(pcm, (sample) => Math.max(-1, Math.min(1, sample)) * 32767);

export function requireSecureContext(feature) {
  if (!isSecureContext) throw new Error(`Browsers allow ${feature} only over HTTPS or on localhost.`);
}

/** Holds the microphone until `signal` is aborted. Returns a function that starts capture with a frame callback. */
export async function openMicrophone(signal, frameSamples = FRAME_SAMPLES) {
  requireSecureContext("the microphone");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => {
    throw new Error(MICROPHONE_ERRORS[error.name] ?? `The microphone cannot be used: ${error.message}`);
  });
  onAbort(signal, () => stream.getTracks().forEach((track) => track.stop()));
  signal.throwIfAborted();
  const context = new AudioContext({ sampleRate: SAMPLE_RATE });
  onAbort(signal, () => context.close());
  await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
  return (onFrame) => {
    const nodeOptions = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    const capture = new AudioWorkletNode(context, "capture", { ...nodeOptions, processorOptions: { frameSamples } });
    capture.port.onmessage = ({ data }) => signal.aborted || onFrame(data);
    context.createMediaStreamSource(stream).connect(capture);
  };
}

/** Like `openMicrophone`, for the bundled recording: it is played, captured in real time, and then calls `onEnd`. */
export async function openSample(signal) {
  const decoded = await fetch(new URL("../sample.opus", import.meta.url), { signal })
    .then((response) => response.arrayBuffer())
    .then((data) => new OfflineAudioContext(1, 1, SAMPLE_RATE).decodeAudioData(data))
    .catch((error) => {
      throw new Error(`The sample cannot be loaded: ${error.message}`);
    });
  signal.throwIfAborted();
  const pcm = decoded.getChannelData(0);
  return (onFrame, onEnd) => {
    new StreamPlayer(SAMPLE_RATE, 0, signal).play(pcm);
    const startTime = performance.now();
    let offset = 0;
    const timer = setInterval(() => {
      const playedSamples = ((performance.now() - startTime) / 1000) * SAMPLE_RATE;
      while (offset < pcm.length && offset + FRAME_SAMPLES <= playedSamples) {
        onFrame(pcm.subarray(offset, (offset += FRAME_SAMPLES)));
      }
      if (offset >= pcm.length) onEnd();
    }, 20);
    onAbort(signal, () => clearInterval(timer));
  };
}

/** Plays chunks without gaps. After an underrun, playback resumes `jitterBufferSeconds` later. */
export class StreamPlayer {
  #context;
  #jitterBufferSeconds;
  #endTime = 0; // on the context's clock
  #scheduledSeconds = 0;
  #sources = new Set();

  constructor(sampleRate, jitterBufferSeconds, signal) {
    this.#context = new AudioContext({ sampleRate });
    this.#jitterBufferSeconds = jitterBufferSeconds;
    onAbort(signal, () => this.#context.close());
  }

  get bufferedSeconds() {
    return Math.max(this.#endTime - this.#context.currentTime, 0);
  }

  /** Seconds of the stream that have been scheduled. */
  get duration() {
    return this.#scheduledSeconds;
  }

  /** Seconds of the stream that have been played. */
  get position() {
    return this.#scheduledSeconds - this.bufferedSeconds;
  }

  play(pcm) {
    const context = this.#context;
    const buffer = new AudioBuffer({ length: pcm.length, sampleRate: context.sampleRate });
    buffer.copyToChannel(pcm, 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    if (!this.bufferedSeconds) this.#endTime = context.currentTime + this.#jitterBufferSeconds;
    source.start(this.#endTime);
    this.#endTime += buffer.duration;
    this.#scheduledSeconds += buffer.duration;
    this.#sources.add(source);
    source.onended = () => this.#sources.delete(source);
  }

  /** Discards the audio that has not been played. */
  stop() {
    for (const source of this.#sources) source.stop();
    this.#endTime = 0;
  }
}

/** Collects samples for a 16-bit WAV file. */
export class WavRecorder {
  #chunks = [];
  #sampleCount = 0;

  get seconds() {
    return this.#sampleCount / SAMPLE_RATE;
  }

  addSamples(pcm) {
    this.#chunks.push(encodeS16(pcm));
    this.#sampleCount += pcm.length;
  }

  toBlob() {
    const dataBytes = 2 * this.#sampleCount;
    const u32 = (...values) => new Uint32Array(values);
    const u16 = (...values) => new Uint16Array(values);
    const formatChunk = [u32(16), u16(1, 1), u32(SAMPLE_RATE, 2 * SAMPLE_RATE), u16(2, 16)];
    const parts = ["RIFF", u32(dataBytes + 36), "WAVEfmt ", ...formatChunk, "data", u32(dataBytes)];
    return new Blob(parts.concat(this.#chunks), { type: "audio/wav" });
  }
}
