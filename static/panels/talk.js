// The Talk panel: a conversation with an Agent module, or with the duplex model of an Lm module.
import { AgentCall } from "../lib/agent_call.js";
import { BASE_URL, fetchJson, sendRequest } from "../lib/api.js";
import { openMicrophone } from "../lib/audio.js";
import { ConversationView } from "../lib/conversation_view.js";
import {
  TaskRunner,
  appendAndScroll,
  getNamedElements,
  onAbort,
  setOptions,
  setText,
  showLevel,
  showModuleOptions,
  showRunning,
} from "../lib/dom.js";
import { connectOpusSocket } from "../lib/opus_socket.js";
import { createSnippetCard, formatPythonOptions, formatPythonProgram, toPythonLiteral } from "../lib/snippets.js";

const AGENT_FRAME_SAMPLES = 480; // 20 ms, since a frame's duration adds to the reply's latency

const panel = document.getElementById("talk");
const { model, voice, instructions, talk, inputLevel, outputLevel } = getNamedElements(panel);
const [transcript, state, notice] = [".words", ".state", ".notice"].map((selector) => panel.querySelector(selector));
const taskRunner = new TaskRunner(notice);
const view = new ConversationView(transcript);
const showSnippets = createSnippetCard(panel);
let modules = [];
let loadedAgentName = null; // whose instructions and voices the form shows
let agentCall = null;

const getSelectedModule = () => modules.find(({ name }) => name === model.value);
const getSessionFields = () => ({ instructions: instructions.value, audio: { output: { voice: voice.value || null } } });

export async function updatePanel(allModules, isKeyAccepted) {
  modules = allModules.filter(({ task }) => task === "agent" || task === "duplex");
  showModuleOptions(panel, modules);
  const module = getSelectedModule();
  const isAgent = module?.task === "agent";
  for (const field of [voice, instructions]) field.closest("label").hidden = !isAgent;
  if (isAgent && isKeyAccepted && module.state === "ready") await loadAgent(module);
  showSnippets({ Python: isAgent ? formatAgentProgram() : formatDuplexProgram() });
}

async function loadAgent({ name, tts }) {
  if (name === loadedAgentName) return;
  const body = JSON.stringify({ session: { type: "realtime", model: name }, expires_after: { seconds: 10 } });
  const [{ session }, { voices }] = await Promise.all([
    sendRequest("/v1/realtime/client_secrets", { method: "POST", body }).then((response) => response.json()),
    fetchJson(`/v1/voices?${new URLSearchParams({ model: tts })}`),
  ]);
  if (name === loadedAgentName) return;
  loadedAgentName = name;
  instructions.value = session.instructions;
  setOptions(voice, [["", "Default"], ...voices.map(({ id }) => [id, id])]);
}

function formatAgentProgram() {
  const voiceLines = voice.value ? [`    "audio": {"output": {"voice": ${toPythonLiteral(voice.value)}}},`] : [];
  return [
    "import os",
    "from openai import OpenAI",
    "",
    "client = OpenAI(",
    `  base_url=${toPythonLiteral(`${BASE_URL}/v1`)},`,
    '  api_key=os.environ["GATEWAY_API_KEY"],',
    ")",
    `with client.realtime.connect(model=${toPythonLiteral(model.value)}) as call:`,
    "  call.session.update(session={",
    '    "type": "realtime",',
    `    "instructions": ${toPythonLiteral(instructions.value)},`,
    ...voiceLines,
    "  })",
    "  # Or send audio: call.input_audio_buffer.append",
    "  call.response.create()",
    "  for event in call:",
    '    if event.type.endswith("transcript.delta"):',
    '      print(event.delta, end="")',
    '    if event.type in ("response.done", "error"):',
    "      break",
  ].join("\n");
}

function formatDuplexProgram() {
  return formatPythonProgram(["Text"], [
    formatPythonOptions({ model: model.value }),
    "async with client.conversation(**options) as call:",
    "  # 24 kHz float samples; here 3 s of silence",
    "  await call.send([0.0] * 72_000)",
    "  async for event in call.decoded():",
    "    if isinstance(event, Text):",
    '      print("First word:", event.text)',
    "      break",
  ]);
}

async function connectAgent(module, signal) {
  await loadAgent(module);
  const onRefresh = (label) => setText(state, label);
  const onError = (message) => setText(notice, message);
  agentCall = await AgentCall.connect(module, signal, { view, meter: outputLevel, onRefresh, onError });
  onAbort(signal, () => (agentCall = null));
  agentCall.updateSession(getSessionFields());
  return agentCall;
}

async function connectDuplexModel(module, signal) {
  const onText = (text) => appendAndScroll(transcript, text);
  const socket = await connectOpusSocket(module, module.routes[0], {}, signal, { meter: outputLevel, onText });
  state.textContent = "Connected";
  return socket;
}

async function runConversation(signal) {
  const module = getSelectedModule();
  const isAgent = module.task === "agent";
  showRunning(talk, "End conversation", signal);
  model.disabled = true;
  onAbort(signal, () => {
    inputLevel.value = 0;
    state.textContent = "";
    model.disabled = false;
  });
  const startCapture = await openMicrophone(signal, isAgent ? AGENT_FRAME_SAMPLES : undefined);
  view.clear();
  const call = await (isAgent ? connectAgent : connectDuplexModel)(module, signal);
  startCapture((pcm) => {
    showLevel(inputLevel, pcm);
    call.sendAudio(pcm);
  });
  await call.closed;
}

talk.onclick = () => (taskRunner.isRunning ? taskRunner.stop() : taskRunner.run(runConversation));
voice.onchange = instructions.oninput = () => agentCall?.updateSession(getSessionFields());
