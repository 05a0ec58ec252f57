// Keeps the page up to date by asking the node's JSON API.

import { $, get, poll } from "./dom.js";
import { bits, delay, round } from "./format.js";
import { showHealth, showNode } from "./panels.js";
import { Plot } from "./plot.js";
import { refreshProducts } from "./products.js";

const plots = [
  new Plot($("#plot-products"), "products_per_sec", round, 1),
  new Plot($("#plot-bits"), "bits_per_sec", bits, 1000),
  new Plot($("#plot-delay"), "delay_secs", delay, 0.001),
  new Plot($("#plot-lag"), "client_lag_secs", delay, 3, "now"),
];

function showSilence(error) {
  document.title = "⚠ No answer";
  showHealth({
    level: "critical",
    summary: "The node does not answer",
    problems: [{
      level: "critical",
      what: `What is shown below is out of date (${error.message})`,
      remedy: "Check that the daemon runs, and read its log. This page keeps trying.",
    }],
  });
}

poll(1000, async () => {
  const node = await get("status").catch(showSilence);
  $("main").classList.toggle("stale", !node);
  if (!node) return;
  showNode(node);
  // Where the products start they have no delay yet, and what matters is how fast they leave.
  const isOrigin = !node.masters?.length;
  $("#plot-delay").hidden = isOrigin;
  $("#plot-lag").hidden = !isOrigin;
  plots.forEach((plot) => plot.setRate(node.rate));
});

poll(5000, async () => {
  // The status poll is the one that reports a node that has gone.
  const points = await get("history").catch(() => null);
  if (points) plots.forEach((plot) => plot.setHistory(points));
});

poll(2000, refreshProducts);
