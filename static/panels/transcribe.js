// The Transcribe panel: the microphone or the sample over the streaming WebSocket, or a file over the OpenAI route.
import { connectWebSocket, iterServerSentEvents, sendRequest } from "../lib/api.js";
import { FRAME_SAMPLES, WavRecorder, openMicrophone, openSample } from "../lib/audio.js";
import {
  TaskRunner,
  downloadBlob,
  getNamedElements,
  onAbort,
  showLevel,
  showModuleOptions,
  showRunning,
} from "../lib/dom.js";
import { LiveTranscript } from "../lib/live_transcript.js";
import { MARKER_MESSAGE, packAudio, unpackMessage } from "../lib/msgpack.js";
import {
  createSnippetCard,
  formatCliCommand,
  formatCurlCommand,
  formatCurlFormFlags,
  formatPythonOptions,
  formatPythonProgram,
  toPythonLiteral,
} from "../lib/snippets.js";
import { formatSrt, formatVtt } from "../lib/subtitles.js";
import { assignWordsToSegments, getSpeakerName, groupIntoSegments, joinWords } from "../lib/transcript.js";
import { WordView, formatTime } from "../lib/word_view.js";

const SILENCE_MESSAGE = packAudio(new Float32Array(FRAME_SAMPLES));
const TRAILING_SILENCE_FRAMES = 6; // a frame model emits a word only after further audio
const PAUSE_HEAD_INDEX = 2; // in a Step's pause probabilities; the one that voice agents use

const panel = document.getElementById("transcribe");
const { model, language, keywords, multichannel, record, sample, level, pause, file: fileInput } = getNamedElements(panel);
const [audio, state, progress] = ["audio", ".state", "progress"].map((selector) => panel.querySelector(selector));
const downloadButtons = panel.querySelectorAll(".downloads button");
const taskRunner = new TaskRunner(panel.querySelector(".notice"));
const showSnippets = createSnippetCard(panel);
const wordView = new WordView(panel.querySelector(".words"), (seconds) => {
  if (audio.hidden) return;
  audio.currentTime = seconds;
  audio.play().catch(() => {}); // a later click or pause interrupts it
});
let modules = [];
let downloadBaseName = null;
let uploadSegments = null; // null for a live transcript
let finishRecording = null;

export function updatePanel(allModules) {
  modules = allModules.filter(({ task }) => task === "stt");
  showModuleOptions(panel, modules);
  if (downloadBaseName === null) showUploadSnippets(buildUploadForm(new File([], "speech.wav")));
}

function resetTranscript(name) {
  downloadBaseName = name;
  uploadSegments = null;
  wordView.clear();
  setAudio(null);
  updateDownloadButtons();
}

const getKeywords = () => keywords.value.split(",").map((keyword) => keyword.trim()).filter(Boolean);

function updateDownloadButtons() {
  for (const button of downloadButtons) button.disabled = !wordView.words.length;
}

function setAudio(blob) {
  audio.pause();
  URL.revokeObjectURL(audio.src);
  audio.hidden = !blob;
  if (blob) audio.src = URL.createObjectURL(blob);
}

function showBusy(text, signal) {
  state.textContent = text;
  onAbort(signal, () => (state.textContent = ""));
}

/** `openSource` is `openMicrophone` or `openSample`, and `button` stops it. */
async function transcribeLive(name, button, openSource, signal) {
  const module = modules.find((candidate) => candidate.name === model.value);
  const query = { language: language.value.trim(), keywords: getKeywords(), partials: true, confidence: true };
  showRunning(button, "Stop", signal);
  const source = new AbortController();
  onAbort(signal, () => source.abort());
  onAbort(source.signal, () => {
    finishRecording = null;
    level.value = pause.value = 0;
  });
  const startCapture = await openSource(source.signal);

  const markerEchoed = Promise.withResolvers();
  const transcript = new LiveTranscript(wordView, module.word_delay_s ?? 0);
  const socket = await connectWebSocket(module, module.routes[0], query, signal, (bytes) => {
    const message = unpackMessage(bytes);
    transcript.addMessage(message);
    if (message.type === "Word") updateDownloadButtons();
    if (message.type === "Step" && !source.signal.aborted) pause.value = message.prs[PAUSE_HEAD_INDEX] ?? 0;
    if (message.type === "Marker") markerEchoed.resolve();
  });
  resetTranscript(name);
  showLiveSnippets({ model: module.name, ...query });
  showBusy("Listening…", signal);
  onAbort(signal, () => wordView.showPartial(""));

  const recorder = new WavRecorder();
  onAbort(source.signal, () => setAudio(recorder.seconds ? recorder.toBlob() : null));
  const sendFrame = (pcm) => {
    socket.send(packAudio(pcm));
    recorder.addSamples(pcm);
    showLevel(level, pcm);
  };
  // The protocol has no end-of-input message, so silence flushes the last words and then the marker.
  finishRecording = () => {
    source.abort();
    state.textContent = "Finishing…";
    for (let frame = 0; frame < TRAILING_SILENCE_FRAMES; frame++) socket.send(SILENCE_MESSAGE);
    socket.send(MARKER_MESSAGE);
    const paddingTimer = setInterval(() => socket.send(SILENCE_MESSAGE), 40);
    onAbort(signal, () => clearInterval(paddingTimer));
  };
  startCapture(sendFrame, finishRecording);
  await Promise.race([socket.closed, markerEchoed.promise]);
}

function buildUploadForm(file) {
  const form = new FormData();
  form.set("file", file);
  form.set("model", model.value);
  if (language.value.trim()) form.set("language", language.value.trim());
  for (const keyword of getKeywords()) form.append("keywords[]", keyword);
  if (multichannel.checked) form.set("multichannel", "true");
  form.set("response_format", "verbose_json");
  form.set("timestamp_granularities[]", "word");
  return form;
}

async function transcribeFile(file, signal) {
  const body = buildUploadForm(file);
  resetTranscript(file.name.replace(/\.\w+$/, ""));
  showUploadSnippets(body);
  setAudio(file);
  showBusy(`Transcribing ${file.name}…`, signal);
  progress.removeAttribute("value");
  progress.hidden = false;
  onAbort(signal, () => (progress.hidden = true));
  body.set("stream", "true");
  let transcribedSeconds = 0;
  const response = await sendRequest("/v1/audio/transcriptions", { method: "POST", body, signal });
  for await (const event of iterServerSentEvents(response)) {
    if (event.type === "transcript.text.done") {
      showUploadResult(event.result);
      taskRunner.stop();
      state.textContent = wordView.words.length ? file.name : `No speech was detected in ${file.name}`;
      for (const { message } of event.warnings ?? []) state.textContent += `; ${message}`;
      return;
    }
    // The final event's timed words replace these.
    wordView.addWords([{ text: event.delta.trim(), start: transcribedSeconds }]);
    transcribedSeconds = event.end;
    if (Number.isFinite(audio.duration)) progress.value = transcribedSeconds / audio.duration;
  }
  throw new Error("The server ended the transcript early.");
}

function showUploadResult(result) {
  const words = result.words.map(({ word, ...fields }) => ({ text: word, ...fields }));
  uploadSegments = assignWordsToSegments(result.segments, words);
  const formatLabel = ({ start, channel }) => [formatTime(start), getSpeakerName(channel)].filter(Boolean).join(" · ");
  wordView.clear();
  wordView.addLines(uploadSegments.map((segment) => ({ words: segment.words, label: formatLabel(segment) })));
  updateDownloadButtons();
}

function formatText() {
  if (uploadSegments?.[0]?.channel === undefined) return `${joinWords(wordView.words)}\n`;
  return uploadSegments.map(({ channel, text }) => `[${getSpeakerName(channel)}] ${text}\n`).join("");
}

function formatTranscript(extension) {
  if (extension === "txt") return formatText();
  const segments = uploadSegments ?? groupIntoSegments(wordView.words);
  return extension === "srt" ? formatSrt(segments) : formatVtt(segments);
}

function showUploadSnippets(form) {
  showSnippets({
    curl: formatCurlCommand("/v1/audio/transcriptions", ...formatCurlFormFlags(form)),
    Python: formatPythonProgram([], [
      formatPythonOptions({
        model: form.get("model"),
        language: form.get("language"),
        keywords: form.getAll("keywords[]"),
        multichannel: form.has("multichannel"),
      }),
      `with open(${toPythonLiteral(form.get("file").name)}, "rb") as file:`,
      "  result = await client.transcribe(file, **options)",
      'print(result["text"])',
    ]),
  });
}

function showLiveSnippets(selection) {
  const flags = ["-m", selection.model, ...(selection.language ? ["-l", selection.language] : [])];
  const command = `arecord -q -f S16_LE -r 24000 |\n  ${formatCliCommand("transcribe", ...flags)}`;
  showSnippets({
    ...(selection.keywords.length ? {} : { Shell: command }), // the command takes keywords only for files
    Python: formatPythonProgram(["Partial", "Word"], [
      formatPythonOptions(selection),
      "async with client.transcription(**options) as live:",
      "  # 24 kHz float samples, in chunks of any size",
      "  await live.send([0.0] * 1920)",
      "  await live.finish()",
      "  async for event in live:",
      "    if isinstance(event, Partial):",
      '      print("provisional:", event.text)',
      "    if isinstance(event, Word):",
      "      print(event.text, event.confidence)",
    ]),
  });
}

const startUpload = (file) => file && modules.length && taskRunner.run((signal) => transcribeFile(file, signal));

for (const [name, button, openSource] of [["microphone", record, openMicrophone], ["sample", sample, openSample]]) {
  button.onclick = () => {
    if (!button.classList.contains("active")) taskRunner.run((signal) => transcribeLive(name, button, openSource, signal));
    else if (finishRecording) finishRecording();
    else taskRunner.stop();
  };
}
fileInput.onchange = () => {
  startUpload(fileInput.files[0]);
  fileInput.value = ""; // so that the same file can be chosen again
};
panel.ondragover = (event) => {
  event.preventDefault();
  panel.classList.add("dragging");
};
panel.ondragleave = () => panel.classList.remove("dragging");
panel.ondrop = (event) => {
  event.preventDefault();
  panel.classList.remove("dragging");
  startUpload(event.dataTransfer.files[0]);
};
for (const button of downloadButtons) {
  button.onclick = () =>
    downloadBlob(new Blob([formatTranscript(button.value)]), `${downloadBaseName}.${button.value}`);
}
audio.onerror = () => (audio.hidden = true); // the server decodes more formats than the browser
audio.onplay = function highlightCurrentWord() {
  wordView.highlightAt(audio.ended || audio.hidden ? null : audio.currentTime);
  if (!audio.paused) requestAnimationFrame(highlightCurrentWord);
};
audio.onseeked = () => wordView.highlightAt(audio.currentTime);
