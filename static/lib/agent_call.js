// One conversation with an Agent module on /v1/realtime: it sends the microphone and plays the replies.
import { connectWebSocket, formatErrorMessage } from "./api.js";
import { SAMPLE_RATE, StreamPlayer, encodeS16 } from "./audio.js";
import { onAbort, showLevel } from "./dom.js";

const JITTER_BUFFER_SECONDS = 0.02;
const REFRESH_INTERVAL_MS = 50;
const LEVEL_SAMPLES = 1200;

export class AgentCall {
  #socket;
  #player;
  #view;
  #queuedChunks = []; // {itemId, itemStart, start, pcm}, with times in the player's stream
  #isUserSpeaking = false;
  #isResponding = false;

  /** `view` is a `ConversationView`. `onRefresh` receives the state's label, and `onError` a message. */
  static async connect(module, signal, { view, meter, onRefresh, onError }) {
    const call = new AgentCall();
    call.#view = view;
    call.#player = new StreamPlayer(SAMPLE_RATE, JITTER_BUFFER_SECONDS, signal);
    call.#socket = await connectWebSocket(module, "/v1/realtime", { model: module.name }, signal, (text) => {
      const event = JSON.parse(text);
      const error = event.error ?? event.response?.status_details?.error;
      if (error || event.type === "response.created") onError(error ? formatErrorMessage(error.message) : "");
      call.#handleEvent(event);
    });
    const timer = setInterval(() => onRefresh(call.#refreshPlayback(meter)), REFRESH_INTERVAL_MS);
    onAbort(signal, () => {
      clearInterval(timer);
      meter.value = 0;
    });
    return call;
  }

  get closed() {
    return this.#socket.closed;
  }

  updateSession(session) {
    this.#send({ type: "session.update", session: { type: "realtime", ...session } });
  }

  sendAudio(pcm) {
    const audio = btoa(String.fromCharCode(...new Uint8Array(encodeS16(pcm).buffer)));
    this.#send({ type: "input_audio_buffer.append", audio });
  }

  #send(event) {
    this.#socket.send(JSON.stringify(event));
  }

  #handleEvent(event) {
    const view = this.#view;
    switch (event.type) {
      case "input_audio_buffer.speech_started":
        this.#isUserSpeaking = true;
        this.#stopPlayback();
        return view.addMessage(event.item_id, "user");
      case "input_audio_buffer.speech_stopped":
        return (this.#isUserSpeaking = false);
      case "conversation.item.input_audio_transcription.delta":
      case "response.output_audio_transcript.delta":
        return view.appendText(event.item_id, event.delta);
      case "conversation.item.input_audio_transcription.completed":
        return view.finishUserMessage(event.item_id, event.transcript);
      case "conversation.item.input_audio_transcription.failed":
        return view.finishUserMessage(event.item_id, "");
      case "response.created":
        return (this.#isResponding = true);
      case "response.output_item.added":
        return view.addMessage(event.item.id, "assistant");
      case "response.output_audio.delta":
        return this.#playAudio(event.item_id, event.delta);
      case "response.done":
        this.#isResponding = false;
        return view.showLatency(event.response.output[0]?.id, event.response.latency_ms);
      case "conversation.item.retrieved":
        return view.showInterruption(event.item.id, event.item.content[0]?.transcript ?? "");
    }
  }

  #playAudio(itemId, base64) {
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    const pcm = Float32Array.from(new Int16Array(bytes.buffer), (sample) => sample / 32768);
    const start = this.#player.duration;
    const previous = this.#queuedChunks.at(-1);
    this.#queuedChunks.push({ itemId, itemStart: previous?.itemId === itemId ? previous.itemStart : start, start, pcm });
    this.#player.play(pcm);
  }

  /** Tells the server where each unfinished reply stopped, and asks which of its words remain. */
  #stopPlayback() {
    const { position, bufferedSeconds } = this.#player;
    const unplayedChunks = this.#queuedChunks.filter(({ start, pcm }) => start + pcm.length / SAMPLE_RATE > position);
    const itemStarts = new Map(unplayedChunks.map(({ itemId, itemStart }) => [itemId, itemStart]));
    for (const [item_id, itemStart] of bufferedSeconds ? itemStarts : []) {
      const audio_end_ms = Math.max(Math.round(1000 * (position - itemStart)), 0);
      this.#send({ type: "conversation.item.truncate", item_id, content_index: 0, audio_end_ms });
      this.#send({ type: "conversation.item.retrieve", item_id });
    }
    this.#player.stop();
    this.#queuedChunks = [];
  }

  /** Shows the level of the audio that is playing, and returns the label of the conversation's state. */
  #refreshPlayback(meter) {
    const { position, bufferedSeconds } = this.#player;
    const chunks = this.#queuedChunks;
    while (chunks[1]?.start <= position) chunks.shift();
    const offset = Math.max(Math.round((position - chunks[0]?.start) * SAMPLE_RATE), 0);
    showLevel(meter, bufferedSeconds ? chunks[0].pcm.subarray(offset, offset + LEVEL_SAMPLES) : []);
    if (bufferedSeconds) return "Speaking. Talk to interrupt";
    if (this.#isUserSpeaking) return "Listening…";
    return this.#isResponding ? "Thinking…" : "Your turn";
  }
}
