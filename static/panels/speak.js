// The Speak panel. It uses the streaming TTS WebSocket, which also sends word timestamps.
import { connectWebSocket } from "../lib/api.js";
import { SAMPLE_RATE, StreamPlayer, WavRecorder } from "../lib/audio.js";
import { TaskRunner, downloadBlob, getNamedElements, onAbort, showModuleOptions, showRunning } from "../lib/dom.js";
import { unpackMessage } from "../lib/msgpack.js";
import {
  createSnippetCard,
  formatCurlCommand,
  formatPythonOptions,
  formatPythonProgram,
  quoteShellArgument,
  toPythonLiteral,
} from "../lib/snippets.js";
import { WordView } from "../lib/word_view.js";
import { VoiceManager } from "./voices.js";

const END_OF_TEXT = new Uint8Array([0]);
const JITTER_BUFFER_SECONDS = 0.05;

const panel = document.getElementById("speak");
const { speech: form, cloning, model, voice, text, play, download } = getNamedElements(panel);
const [firstAudioLatency, audioDuration] = panel.querySelectorAll("[data-metric]");
const state = panel.querySelector(".state");
const taskRunner = new TaskRunner(form.querySelector(".notice"));
const wordView = new WordView(panel.querySelector(".words"));
const showSnippets = createSnippetCard(panel);
let modules = [];
let recorder = null;
let hasRequestSnippet = false; // false while the snippet card shows the initial example

const voiceManager = new VoiceManager(voice, cloning, (snippets) => {
  hasRequestSnippet = true;
  showSnippets(snippets);
});
const getSelectedModule = () => modules.find(({ name }) => name === model.value);

export async function updatePanel(allModules, isKeyAccepted) {
  modules = allModules.filter(({ task }) => task === "tts");
  showModuleOptions(panel, modules);
  if (!hasRequestSnippet) showSpeechSnippets();
  await voiceManager.showVoices(isKeyAccepted ? getSelectedModule() : undefined);
}

async function synthesizeSpeech(signal) {
  if (!text.value.trim()) throw new Error("Enter a text to synthesize.");
  const module = getSelectedModule();
  const startTime = performance.now();
  const player = new StreamPlayer(SAMPLE_RATE, JITTER_BUFFER_SECONDS, signal);
  showRunning(play, "Stop", signal);
  hasRequestSnippet = true;
  showSpeechSnippets();
  wordView.clear();
  recorder = new WavRecorder();
  download.disabled = true;
  firstAudioLatency.textContent = audioDuration.textContent = "–";
  state.textContent = "Speaking…";
  const highlightTimer = setInterval(() => wordView.highlightAt(player.bufferedSeconds ? player.position : null), 30);
  onAbort(signal, () => {
    clearInterval(highlightTimer);
    wordView.highlightAt(null);
    state.textContent = "";
    download.disabled = !recorder.seconds;
  });

  const query = { format: "PcmMessagePack", voice: voice.value };
  const socket = await connectWebSocket(module, module.routes.at(-1), query, signal, (bytes) => {
    const message = unpackMessage(bytes);
    if (message.type === "Text" && message.text) wordView.addWords([{ text: message.text, start: message.start_s }]);
    if (message.type !== "Audio") return;
    if (!recorder.seconds) firstAudioLatency.textContent = `${Math.round(performance.now() - startTime)} ms`;
    const pcm = Float32Array.from(message.pcm);
    player.play(pcm);
    recorder.addSamples(pcm);
    audioDuration.textContent = `${recorder.seconds.toFixed(1)} s`;
  });
  socket.send(text.value);
  socket.send(END_OF_TEXT);
  await socket.closed;
  if (!recorder.seconds) throw new Error("The text produced no audio.");
  download.disabled = false;
  while (player.bufferedSeconds && !signal.aborted) await new Promise((resolve) => setTimeout(resolve, 50));
}

function showSpeechSnippets() {
  const selection = { model: model.value, voice: voice.value || undefined };
  const body = JSON.stringify({ ...selection, input: text.value }, null, 2).replaceAll("\n", "\n  ");
  showSnippets({
    curl: formatCurlCommand("/v1/audio/speech", `--json ${quoteShellArgument(body)}`, "-o speech.mp3"),
    Python: formatPythonProgram([], [
      formatPythonOptions(selection),
      "async with client.speech(**options) as speech:",
      `  await speech.send(${toPythonLiteral(text.value)})`,
      "  await speech.finish()",
      "  async for event in speech:",
      "    print(event)  # Audio or Spoken",
    ]),
  });
}

play.onclick = (event) => {
  if (!taskRunner.isRunning) return;
  event.preventDefault();
  taskRunner.stop();
};
form.onsubmit = (event) => {
  event.preventDefault();
  taskRunner.run(synthesizeSpeech);
};
text.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
};
model.onchange = () => voiceManager.showVoices(getSelectedModule()).catch(() => {}); // the next poll retries
download.onclick = () => downloadBlob(recorder.toBlob(), "speech.wav");
