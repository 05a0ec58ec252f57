// The live product list, its search, and the viewer for one product.

import { $, el, fact, fillTable, get, update } from "./dom.js";
import { bytes, clock, count, dateTime } from "./format.js";

const PAGE = 20;
const table = $("#products table");

let shown = { products: [] }; // as the API lists them
let paused = false;
let latestRequest = 0;

const heading = (p) => [p.wmoid, p.station, p.ddhhmm, p.bbb].filter(Boolean).join(" ");

function setPaused(value) {
  paused = value;
  update($("#pause"), paused ? "Resume" : "Pause");
  update($("#list-state"), paused ? "paused" : "live, newest first");
}

// ask returns the matching products in a range, or nothing if a later question has replaced this one.
async function ask(range) {
  const request = ++latestRequest;
  const query = new URLSearchParams({ q: $("#search").value, limit: PAGE, ...range });
  const list = await get(`products?${query}`).catch((error) => ({ products: [], error }));
  return request === latestRequest ? list : undefined;
}

const loadAfresh = async () => show(await ask());

async function loadOlder() {
  const list = await ask({ before: shown.before });
  if (list) show({ ...list, products: [...shown.products, ...list.products], searched: shown.searched + list.searched });
}

// loadNewer spares the node from searching the same products again and again.
async function loadNewer() {
  if (!shown.newest) return loadAfresh();
  const list = await ask({ after: shown.newest });
  if (!list || list.error) return;
  if (list.newest < shown.newest) return loadAfresh(); // the spool has started anew
  if (list.before) return show(list); // there is more news than the list holds
  const all = [...list.products, ...shown.products];
  const before = all.length > PAGE ? all[PAGE - 1].seq : shown.before;
  show({ ...list, products: all.slice(0, PAGE), before, searched: shown.searched + list.searched });
}

function show(list) {
  if (!list) return;
  shown = list;
  fillTable(table, [
    ["Name", "code", (p) => el("button", "", p.name || p.key)],
    ["Heading", "code tight", heading],
    ["AWIPS", "code tight wide", (p) => p.awips ?? ""],
    ["Event", "tight wide", (p) => p.event],
    ["Origin", "wide", (p) => p.origin],
    ["Size", "number", (p) => bytes(p.size)],
    ["Time", "number", (p) => clock(p.time)],
  ], list.products);
  $("#older").hidden = !list.before;
  $("#list-note").classList.toggle("critical", Boolean(list.error));
  update($("#list-note"), list.error?.message ?? (list.products.length ? "" : emptyNote(list)));
}

function emptyNote(list) {
  if (list.before) return `No match among the ${count(list.searched)} products searched.`;
  return list.newest ? "No product in the spool matches." : "The spool is empty.";
}

async function view(product) {
  update($("#viewer-name"), product.name || product.key);
  update($("#viewer-facts"),
    fact("Key", product.key),
    fact("First stored", dateTime(product.time)),
    fact("Origin", product.origin),
    fact("Size", `${count(product.size)} bytes`));
  update($("#viewer-text"), "Loading…");
  update($("#viewer-note"));
  $("#download").href = `api/products/${product.seq}/body`;
  $("#viewer").showModal();

  const preview = await get(`products/${product.seq}`).catch((error) => ({ text: error.message }));
  if (!$("#download").href.endsWith(`/${product.seq}/body`)) return;
  update($("#viewer-text"), preview.text || "This product has no body.");
  update($("#viewer-note"), [
    preview.binary ? "This product is not text, so its bytes are shown." : "",
    preview.truncated ? "Only the start is shown; download it for the rest." : "",
  ].join(" ").trim());
}

// refreshProducts holds the list still while the reader is about to pick from it.
export async function refreshProducts() {
  const pointedAt = matchMedia("(hover: hover)").matches && table.matches(":hover");
  if (!paused && !pointedAt && !$("#viewer").open && !$(":focus-visible", table)) await loadNewer();
}

let typing;
$("#search").addEventListener("input", () => {
  // What was found or asked so far belongs to another search.
  shown.newest = undefined;
  latestRequest++;
  clearTimeout(typing);
  typing = setTimeout(loadAfresh, 200);
});
$("#pause").addEventListener("click", () => {
  setPaused(!paused);
  if (!paused) loadAfresh();
});
$("#older").addEventListener("click", () => {
  setPaused(true);
  loadOlder();
});
table.addEventListener("click", (event) => {
  const row = event.target.closest("tbody tr");
  if (row) view(shown.products[row.sectionRowIndex]);
});
setPaused(false);
