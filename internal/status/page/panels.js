// The parts of the page that show /api/status. The node judges; these only word it.

import { $, el, fact, fillTable, update } from "./dom.js";
import { bytes, clock, count, secondsBetween, span } from "./format.js";

const SHORT_LIST = 12;

const TONES = { connected: "ok", running: "ok", receiving: "ok", "no frames yet": "quiet", failing: "critical", blacklisted: "critical" };

// For each cause: its label, whether it is a fault, and what it means.
const CAUSES = {
  frame_loss: ["Frames lost", true, "Frames of the broadcast that never reached this host"],
  kernel_drop: ["Kernel drops", true, "Frames dropped because the socket's buffer was full"],
  upstream_gap: ["Lost upstream", true, "Products that a master no longer had when this node asked"],
  duplicate: ["Duplicates", false, "Products that this node already had"],
  filtered: ["Filtered", false, "Products turned away by acceptpatt, or kept from a client by a rule"],
  refused: ["Refused", true, "Products that were too large or invalid, or found no room"],
  evicted: ["Evicted", true, "Products that left the spool undelivered"],
  damaged: ["Damaged", true, "Products whose records failed a checksum"],
};

const RETENTION = { size: "on disk, by size", percent: "a share of the disk", time: "on disk, by age", memory: "in memory" };
const RETAIN_MODE = { drop_old: "drops the oldest when full", drop_new: "refuses the newest when full" };

const quiet = (text) => el("span", "quiet", text);
const named = (name, detail) => [el("b", "", name), " ", el("small", "", detail ?? "")];
const tally = (n) => (n ? count(n) : quiet("0"));
const faults = (n) => (n ? el("span", "warning", count(n)) : quiet("0"));

function lag(backlog) {
  if (!backlog.products) return quiet("none");
  // Acknowledgements are batched, so even the fastest consumer seems a moment behind.
  return backlog.secs < 2 ? quiet("under 2s") : `${span(backlog.secs)} · ${bytes(backlog.bytes)}`;
}

function state(name, detail, error) {
  const parts = [el("span", `pill ${TONES[name] ?? "warning"}`, name), " ", el("small", "", detail ?? "")];
  return error ? [...parts, el("small", "critical", error)] : parts;
}

export function showHealth({ level, summary, problems }) {
  $("#health").className = level;
  update($("#summary"), summary);
  update($("#problems"), ...problems.map((p) => el("li", p.level, el("strong", "", p.what), p.remedy)));
}

export function showNode(node) {
  document.title = `${node.health.level === "ok" ? "" : "⚠ "}${node.name} · ${node.program}`;
  update($("#name"), node.name);
  update($("#about"), `${node.program} ${node.version} · up ${span(secondsBetween(node.started, node.now))}`);
  update($("#clock"), `${clock(node.now)} UTC`);
  showHealth(node.health);
  showSpool(node);
  showLosses(node.losses);
  showChannels(node);
  showPeers("#masters", node.masters, node.now);
  showPeers("#forwards", node.forwards, node.now);
  showClients(node);
  showNeighbours(node);
  showSinks(node.sinks);
}

function showSpool({ spool, inbox, now }) {
  const notes = [RETENTION[spool.retention], RETAIN_MODE[spool.retain_mode]];
  if (spool.draining) notes.push(`${bytes(spool.draining)} left in the old buffer`);
  update($("#retention"), notes.join(" · "));
  const cover = spool.cover_secs;
  update($("#cover"), cover === undefined ? "–" : span(cover), " ",
    el("small", "", cover === undefined ? "too little traffic yet for a forecast" : "of outage covered at this rate"));
  $("#fill").style.width = spool.used ? `max(6px, ${(100 * spool.used) / Math.max(spool.limit, 1)}%)` : 0;
  $("#fill").className = spool.full || spool.error ? "critical" : "";
  update($("#spool-facts"),
    fact("Used", `${bytes(spool.used)} of ${bytes(spool.limit)}`),
    fact("Products held", count(spool.oldest ? spool.last_seq - spool.first_seq + 1 : 0)),
    fact("Oldest", spool.oldest ? `${span(secondsBetween(spool.oldest, now))} ago` : "–"),
    fact("Inbox", `${count(inbox.waiting)} waiting${inbox.set_aside ? `, ${count(inbox.set_aside)} set aside` : ""}`));
}

function showLosses(losses) {
  update($("#losses"), ...losses.map((loss) => {
    const [label, isFault, meaning] = CAUSES[loss.cause];
    const tone = isFault && loss.recent ? "warning" : loss.count ? "" : "quiet";
    return Object.assign(fact(label, count(loss.count), tone), { title: meaning });
  }));
}

// showList fills a section's table. Of a long list it shows the first items,
// which should be the worst, until the reader asks for all.
function showList(selector, items, columns, note = "") {
  const section = $(selector);
  section.hidden = items.length === 0 && !note;
  update($("h2 small", section), note);
  const button = $("button", section) ?? section.appendChild(el("button"));
  const all = section.classList.contains("all");
  button.hidden = items.length <= SHORT_LIST;
  button.textContent = all ? "Show fewer" : `Show all ${count(items.length)}`;
  button.onclick = () => {
    section.classList.toggle("all");
    showList(selector, items, columns, note);
  };
  fillTable($("table", section), columns, all ? items : items.slice(0, SHORT_LIST));
}

function showChannels({ channels, now }) {
  const channelState = (c) => {
    if (c.error) return state("failing", "", c.error);
    if (!c.last_frame) return state("no frames yet");
    const silence = secondsBetween(c.last_frame, now);
    if (silence >= 60) return state("silent", `for ${span(silence)}`);
    return state("receiving", silence >= 2 ? `last frame ${span(silence)} ago` : "");
  };
  showList("#channels", channels ?? [], [
    ["Channel", "", (c) => named(c.address, `#${c.index}`)],
    ["State", "", channelState],
    ["Frames", "number", (c) => tally(c.frames)],
    ["Products", "number", (c) => tally(c.products)],
    ["Frame gaps", "number", (c) => faults(c.frames_lost)],
    ["Kernel drops", "number", (c) => faults(c.kernel_drops)],
    ["Bad frames", "number", (c) => faults(c.bad_frames)],
    ["Incomplete", "number", (c) => faults(c.incomplete)],
    ["Recovered", "number", (c) => tally(c.recovered)],
  ]);
}

function showPeers(selector, peers, now) {
  const timing = (p) => (p.next_attempt ? `next attempt in ${span(secondsBetween(now, p.next_attempt))}` : `for ${span(secondsBetween(p.since, now))}`);
  showList(selector, peers ?? [], [
    ["Address", "", (p) => named(p.address, [p.name, p.discovered && "discovered"].filter(Boolean).join(" · "))],
    ["State", "", (p) => state(p.state, timing(p), p.error)],
    ["Products", "number", (p) => count(p.products)],
    ["Data", "number", (p) => bytes(p.bytes)],
    ["Failures", "number", (p) => faults(p.failures)],
    ["Gaps", "number", (p) => faults(p.gaps)],
    ["Lost", "number", (p) => faults(p.lost)],
  ]);
}

function showClients({ server, now }) {
  const clients = server.clients ?? [];
  const waiting = clients.filter((c) => c.state === "waiting").length;
  const notes = [`${count(clients.length - waiting)} connected`, waiting && `${count(waiting)} waiting`, server.address && `listening on ${server.address}`];
  const timing = (c) => (c.expires ? `to reconnect, ${span(secondsBetween(now, c.expires))} left` : `for ${span(secondsBetween(c.since, now))}`);
  showList("#clients", clients, [
    ["Client", "", (c) => (c.name && c.name !== c.address ? named(c.name, c.address) : named(c.address))],
    ["State", "", (c) => state(c.state, timing(c))],
    ["Protocol", "tight", (c) => (c.tls ? `${c.protocol}, TLS` : c.protocol)],
    ["Rule", "", (c) => c.rule || quiet("none")],
    ["Lag", "number", (c) => lag(c.backlog)],
    ["Time until loss", "number", (c) => (c.loss_secs === undefined ? quiet("–") : span(c.loss_secs))],
    ["Sent", "number", (c) => bytes(c.sent_bytes)],
    ["Lost", "number", (c) => faults(c.lost)],
  ], server.address || clients.length ? notes.filter(Boolean).join(" · ") : "");
}

function showNeighbours({ neighbours, now }) {
  showList("#neighbours", neighbours ?? [], [
    ["Name", "", (n) => named(n.name)],
    ["Address", "", (n) => n.endpoint],
    ["Heard of", "", (n) => (n.relayed ? "through another node" : "directly")],
    ["Last heard", "number", (n) => `${span(secondsBetween(n.heard, now))} ago`],
  ]);
}

function showSinks(sinks) {
  showList("#sinks", sinks ?? [], [
    ["Name", "", (s) => named(s.name, s.kind === s.name ? "" : s.kind)],
    ["State", "", (s) => state(s.state, "", s.error)],
    ["Lag", "number", (s) => lag(s.backlog)],
    ["Done", "number", (s) => count(s.done)],
    ["Set aside", "number", (s) => faults(s.set_aside)],
    ["Lost", "number", (s) => faults(s.lost)],
  ]);
}
