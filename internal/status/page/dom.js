// Helpers that build the page. Text only ever enters it as text nodes, and
// the Content-Security-Policy makes any attempt to parse markup throw.

export const $ = (selector, root = document) => root.querySelector(selector);

export function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// update gives parent these children, but keeps each old one that is equal to
// a new one, so that a refresh takes away neither a selection nor the focus.
export function update(parent, ...children) {
  const fresh = el("div", "", ...children);
  const old = [...parent.childNodes];
  const wanted = [...fresh.childNodes].map((child, i) => (old[i]?.isEqualNode(child) ? old[i] : child));
  wanted.forEach((child, i) => {
    if (!old[i]) parent.append(child);
    else if (old[i] !== child) old[i].replaceWith(child);
  });
  old.slice(wanted.length).forEach((child) => child.remove());
}

export const fact = (label, value, className) => el("div", className, el("dt", "", label), el("dd", "", value));

// fillTable shows a row for each item. A column is [heading, class, cell],
// where cell returns the content for an item.
export function fillTable(table, columns, items) {
  const row = (item) =>
    el("tr", "", ...columns.map(([heading, className, cell]) => {
      const td = el("td", className, ...[cell(item)].flat());
      td.dataset.label = heading;
      return td;
    }));
  const headings = columns.map(([heading, className]) => el("th", className === "number" ? className : "", heading));
  table.hidden = items.length === 0;
  update(table.createTHead(), el("tr", "", ...headings));
  update(table.tBodies[0] ?? table.createTBody(), ...items.map(row));
}

// get returns the JSON at a path of the API, or throws the node's explanation.
export async function get(path) {
  const response = await fetch(`api/${path}`, { signal: AbortSignal.timeout(10_000) });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

// poll runs task over and over, but not while nobody can see the result.
export async function poll(milliseconds, task) {
  for (;;) {
    await task();
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
