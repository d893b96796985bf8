// The Rooms panel: lists the rooms with their listener counts, and plays one with its text.
import { fetchJson } from "../lib/api.js";
import {
  TaskRunner,
  appendAndScroll,
  createElement,
  getNamedElements,
  onAbort,
  setText,
  showModuleOptions,
  showRunning,
} from "../lib/dom.js";
import { connectOpusSocket } from "../lib/opus_socket.js";
import { createSnippetCard, formatCliCommand, formatPythonOptions, formatPythonProgram } from "../lib/snippets.js";

const MAX_TEXT_LINES = 500;

const panel = document.getElementById("rooms");
const [list, lines, state] = [".list", ".words", ".state"].map((selector) => panel.querySelector(selector));
const taskRunner = new TaskRunner(panel.querySelector(".notice"));
const showSnippets = createSnippetCard(panel);
const rows = new Map();
let didListingFail = false;

export async function updatePanel(allModules, isKeyAccepted) {
  const modules = allModules.filter(({ task }) => task === "codec");
  showModuleOptions(panel, modules);
  if (panel.hidden && rows.size) return;
  // Listening may need no key, but retrying with a rejected one would flood the server's log.
  if (didListingFail && !isKeyAccepted) return;
  didListingFail = true;
  const rooms = new Map();
  for (const module of modules) {
    for (const room of await fetchJson(module.routes[1])) {
      rooms.set(JSON.stringify([module.name, room.id]), [module, room]);
    }
  }
  didListingFail = false;
  if ([...rooms.keys()].join() !== [...rows.keys()].join()) {
    rows.clear();
    for (const [id, [module, room]] of rooms) rows.set(id, createRow(module, room.id, modules.length > 1));
    list.replaceChildren(...rows.values());
    for (const [module, room] of [...rooms.values()].slice(0, 1)) showRoomSnippets(module, room.id);
  }
  for (const [id, [, { listeners, producer }]] of rooms) {
    const listenerText = `${listeners} listener${listeners === 1 ? "" : "s"}`;
    const producerText = producer ? "producer connected" : "no producer";
    setText(rows.get(id).querySelector("small"), `${listenerText} · ${producerText}`);
  }
}

function createRow(module, room, showsModuleName) {
  const button = createElement("button", { className: "primary" }, "Listen");
  button.onclick = () => {
    if (button.classList.contains("active")) taskRunner.stop();
    else taskRunner.run((signal) => listenToRoom(module, room, button, signal));
  };
  const title = createElement("h3", {}, showsModuleName ? `${module.name} / ${room}` : room, createElement("small"));
  return createElement("li", {}, title, button);
}

async function listenToRoom(module, room, button, signal) {
  showRunning(button, "Leave", signal);
  onAbort(signal, () => (state.textContent = ""));
  showRoomSnippets(module, room);
  lines.replaceChildren();
  const onText = (text) => {
    appendAndScroll(lines, createElement("p", {}, text));
    if (lines.children.length > MAX_TEXT_LINES) lines.firstChild.remove();
  };
  const meter = getNamedElements(panel).level;
  const socket = await connectOpusSocket(module, module.routes[1], { room_id: room }, signal, { meter, onText });
  state.textContent = `Listening to ${room}`;
  await socket.closed;
}

function showRoomSnippets(module, room) {
  const flags = ["-m", module.name, "-r", room];
  showSnippets({
    Shell: [
      "# Record the room",
      formatCliCommand("room", "listen", "-o", "room.wav", ...flags),
      "",
      "# Play a file into it",
      formatCliCommand("room", "send", "speech.wav", ...flags),
    ].join("\n"),
    Python: formatPythonProgram([], [
      formatPythonOptions({ room, model: module.name }),
      "async with client.room_listener(**options) as room:",
      "  async for event in room.decoded():",
      "    print(event)  # Audio or Text",
    ]),
  });
}
