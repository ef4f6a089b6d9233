// Pushes the page's events into the graph of job.py, and lists the matches that come out.

import { FingerprintMismatch, load, Match } from "./out/index.mjs";

const STORAGE_KEY = "tflo-example";
const TICK_MS = 250;
const MAX_FINDINGS = 20;
const TITLES = { rage_click: "Rage click", abandoned_form: "Abandoned form" };

const byId = (id) => document.getElementById(id);
const timeOfDay = (ms) => new Date(ms).toLocaleTimeString();

// The page's own state is the snapshot's cursor, so it is saved and restored with the graph's.
// `time` is the watermark, and `wall` is what the system clock read when it was last moved.
let state = { time: Date.now(), wall: Date.now(), findings: [] };
let graph = await load();

/**
 * The event time, which must never go back. It adds up the system clock's forward steps: a running
 * maximum would stand still after a step back, and make slow clicks look simultaneous.
 */
function now() {
  const wall = Date.now();
  state.time += Math.max(0, wall - state.wall);
  state.wall = wall;
  return state.time;
}

function warn(text) {
  if ([...byId("notices").children].some((notice) => notice.textContent === text)) return;
  const notice = document.createElement("p");
  notice.className = "notice";
  notice.textContent = text;
  byId("notices").append(notice);
}

// Session storage belongs to one tab, so two tabs do not write over each other's snapshots.
function save() {
  const bytes = graph.snapshot(state);
  try {
    const binary = Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
    sessionStorage.setItem(STORAGE_KEY, btoa(binary));
    byId("size").textContent = `${(bytes.length / 1000).toFixed(1)} kB`;
  } catch {
    warn("The browser's storage is full or blocked, so a reload will lose what happens now.");
  }
}

function savedText() {
  try {
    return sessionStorage.getItem(STORAGE_KEY);
  } catch {
    return null; // Storage is blocked, which save() reports.
  }
}

async function restore() {
  const text = savedText();
  if (text === null) return;
  try {
    const saved = graph.restore(Uint8Array.from(atob(text), (char) => char.charCodeAt(0)));
    if (!Number.isFinite(saved.time + saved.wall)) throw new TypeError("The cursor has no time.");
    byId("findings").replaceChildren(...saved.findings.map(listItem));
    state = saved;
  } catch (error) {
    const fault = error instanceof FingerprintMismatch ? "is of another graph" : "is damaged";
    warn(`The saved snapshot ${fault}, so the page has started afresh.`);
    graph = await load(); // If only the cursor was at fault, the graph has taken the snapshot.
  }
}

function describe({ name, key, start, end, measures }) {
  return name === "rage_click"
    ? `“${key}” got 3 clicks in ${end - start} ms.`
    : `“${key}” was not sent. The last edit was in “${measures.field}”.`;
}

function listItem({ name, wall, text }) {
  const item = byId("finding").content.firstElementChild.cloneNode(true);
  item.className = name;
  item.querySelector("strong").textContent = TITLES[name];
  item.querySelector("time").textContent = timeOfDay(wall);
  item.querySelector("span").textContent = text;
  return item;
}

function show(rows) {
  for (const { ts, value } of rows) {
    // A row has an entry for each pattern, and most often only one of them is a match.
    for (const match of Object.values(value).filter((entry) => entry instanceof Match)) {
      const wall = state.wall - (state.time - ts);
      const finding = { name: match.name, wall, text: describe(match) };
      state.findings = [finding, ...state.findings].slice(0, MAX_FINDINGS);
      byId("findings").prepend(listItem(finding));
      byId("findings").children[MAX_FINDINGS]?.remove();
    }
  }
  for (const name of Object.keys(TITLES)) {
    const count = state.findings.filter((finding) => finding.name === name).length;
    byId(name).textContent = count ? `${count} listed` : "";
  }
  byId("events").textContent = graph.stats.records;
  byId("watermark").textContent = timeOfDay(state.time);
}

/** Pushes one event. It names controls by their labels, and never has a field's value. */
function push(action, target, field = null) {
  show(graph.push({ ts: now(), target, action, field }));
  save();
}

/** Moves the watermark, since no event comes to say that a form has been left alone. */
function tick() {
  const rows = graph.advance(now());
  show(rows);
  if (rows.length) save();
}

await restore();
tick();
save();
setInterval(tick, TICK_MS);

// Only buttons count, since a triple click on text is how people select it.
byId("watched").addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button) push("click", button.textContent.trim());
});

const form = byId("contact");
const formName = form.getAttribute("aria-label");
form.addEventListener("input", ({ target }) => {
  byId("sent").textContent = "";
  push("edit", formName, target.labels[0].textContent.trim());
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  push("submit", formName);
  form.reset();
  byId("sent").textContent = "Submitted. The text went nowhere.";
});

byId("clear").addEventListener("click", () => {
  state.findings = [];
  byId("findings").replaceChildren();
  byId("notices").replaceChildren();
  save();
});

byId("loading").remove();
