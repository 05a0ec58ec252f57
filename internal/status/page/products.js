// The live product list, its search, and the viewer for one product.

import { $, el, fact, fillTable, get, update } from "./dom.js";
import { bytes, clock, count, dateTime } from "./format.js";

const PAGE = 20;
const table = $("#products table");

let products = [];
let before; // where the next look further back starts
let paused = false;
let latestRequest = 0;

const heading = (p) => [p.wmoid, p.station, p.ddhhmm, p.bbb].filter(Boolean).join(" ");

function setPaused(value) {
  paused = value;
  update($("#pause"), paused ? "Resume" : "Pause");
  update($("#list-state"), paused ? "paused" : "live, newest first");
}

// load shows the newest products that match or, with older set, adds earlier ones.
async function load(older = false) {
  const request = ++latestRequest;
  const query = new URLSearchParams({ q: $("#search").value, limit: PAGE, ...(older && { before }) });
  const list = await get(`products?${query}`).catch((error) => ({ products: [], error }));
  if (request !== latestRequest) return;

  products = older ? [...products, ...list.products] : list.products;
  before = list.before;
  fillTable(table, [
    ["Name", "code", (p) => el("button", "", p.name || p.key)],
    ["Heading", "code tight", heading],
    ["AWIPS", "code tight wide", (p) => p.awips ?? ""],
    ["Event", "tight wide", (p) => p.event],
    ["Origin", "wide", (p) => p.origin],
    ["Size", "number", (p) => bytes(p.size)],
    ["Time", "number", (p) => clock(p.time)],
  ], products);
  $("#older").hidden = !before;
  $("#list-note").classList.toggle("critical", Boolean(list.error));
  update($("#list-note"), list.error?.message ?? (products.length ? "" : emptyNote(list, query.get("q"))));
}

function emptyNote(list, search) {
  if (list.before) return `No match among the ${count(list.searched)} products searched.`;
  return search ? "No product in the spool matches." : "The spool is empty.";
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

  const shown = await get(`products/${product.seq}`).catch((error) => ({ text: error.message }));
  if (!$("#download").href.endsWith(`/${product.seq}/body`)) return;
  update($("#viewer-text"), shown.text || "This product has no body.");
  update($("#viewer-note"), [
    shown.binary ? "This product is not text, so its bytes are shown." : "",
    shown.truncated ? "Only the start is shown; download it for the rest." : "",
  ].join(" ").trim());
}

// refreshProducts holds the list still while the reader is about to pick from it.
export async function refreshProducts() {
  const pointedAt = matchMedia("(hover: hover)").matches && table.matches(":hover");
  if (!paused && !pointedAt && !$("#viewer").open && !$(":focus-visible", table)) await load();
}

let typing;
$("#search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(load, 200);
});
$("#pause").addEventListener("click", () => {
  setPaused(!paused);
  if (!paused) load();
});
$("#older").addEventListener("click", () => {
  setPaused(true);
  load(true);
});
table.addEventListener("click", (event) => {
  const row = event.target.closest("tbody tr");
  if (row) view(products[row.sectionRowIndex]);
});
setPaused(false);
