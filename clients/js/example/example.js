// A table that follows Redis. Choose what with ?gateway=URL&select=SELECTOR.

import { LiveTopics } from "../lib/index.js";

const query = new URLSearchParams(location.search);
const table = /** @type {HTMLTableElement} */ (document.querySelector("table"));
const status = /** @type {HTMLElement} */ (document.querySelector("[role=status]"));
/** @type {Map<string, HTMLTableRowElement>} */
const rows = new Map();

const live = new LiveTopics({
  url: query.get("gateway") ?? "http://127.0.0.1:8080",
  select: query.get("select") ?? "redis/**",
});

live.on("change", ({ topic, entry }) => {
  const row = rows.get(topic) ?? table.insertRow();
  if (!entry) {
    row.remove();
    rows.delete(topic);
    return;
  }
  rows.set(topic, row);
  row.replaceChildren();
  // Keys and values are other people's input: always textContent, never innerHTML.
  row.insertCell().textContent = topic;
  row.insertCell().textContent = entry.skipped ?? JSON.stringify(entry.value);
});

live.on("state", (state) => {
  status.textContent = state;
  table.classList.toggle("stale", live.stale);
});

live.on("error", (problem) => {
  status.textContent = `${live.state}: ${problem.message}`;
});
