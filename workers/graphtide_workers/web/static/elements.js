// Ids and reasons are users' text, so they enter a page only as text nodes and attribute values.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const show = (id, ...children) => document.getElementById(id).replaceChildren(...children);
export const remark = (text) => html("p", { class: "faint" }, text);
export const figure = (value, name) => html("div", { class: "figure" }, html("strong", {}, value), remark(name));

export function reveal(id, ...children) {
  show(id, ...children);
  document.getElementById(id).parentElement.hidden = false;
}

// On a narrow screen the cells of a wide table are stacked, each after its heading.
export const tableRow = (headings, cells) =>
  html("tr", {}, ...cells.map((cell, place) =>
    html("td", { "data-heading": headings[place] }, html("div", {}, ...[cell].flat()))));

export function table(headings, rows, isWide = headings.length > 3) {
  const head = html("tr", { class: "headings" }, ...headings.map((heading) => html("th", {}, heading)));
  return html("table", { class: isWide ? "wide" : "" }, head, ...rows.map((cells) => tableRow(headings, cells)));
}

export const entityName = ([type, id]) => (type === "node" ? id : `${type} ${id}`);
export const entityAddress = ([type, id]) => `entity?${new URLSearchParams({ type, id })}`;
// With `roles`, each is named by its role, unless that says less than its type.
export const entityLinks = (entities, roles = []) =>
  entities.flatMap((each, place) => {
    const isPlain = [undefined, "source", "target", "node"].includes(roles[place]);
    const link = html("a", { href: entityAddress(each) }, isPlain ? entityName(each) : `${roles[place]} ${each[1]}`);
    return [place ? " " : "", html("span", { class: "name" }, link, place < entities.length - 1 ? "," : "")];
  });

export const utc = (time) => time.slice(0, 19).replace("T", " ");
export const count = (value) => (value == null ? "–" : Math.round(value).toLocaleString("en"));
export const share = (value) =>
  html("span", { class: "share" }, html("progress", { value }), `${(100 * value).toFixed(1)}%`);

export function duration(seconds) {
  if (seconds == null) return "–";
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Number((seconds / size).toPrecision(2))} ${unit}`;
}

export function showState(text, isProblem = false) {
  show("state", text);
  document.getElementById("state").classList.toggle("problem", isProblem);
}

export const showFailure = (error) =>
  showState(error.name === "TimeoutError" ? "The worker does not answer." : error.message, true);

// With `sent`, it is a POST.
export async function load(address, seconds, sent) {
  // The page's own address may hold a login, which fetch refuses.
  const url = new URL(address, location.origin + location.pathname);
  const post = sent && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(sent) };
  const response = await fetch(url, { ...post, signal: AbortSignal.timeout(1000 * seconds) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

document.body.prepend(
  html("header", {},
    html("a", { class: "brand", href: "./" }, html("img", { src: "static/icon.svg", alt: "" }), "graphtide"),
    html("nav", {}, html("a", { href: "cases" }, "Cases"), html("a", { href: "riskiest" }, "Riskiest")),
    html("span", { id: "state", role: "status" }),
    html("form", { action: "entity" },
      html("input", { name: "type", placeholder: "any type", "aria-label": "Entity type", size: 10 }),
      html("input", { name: "id", placeholder: "entity id", "aria-label": "Entity id", required: "" }),
      html("button", {}, "Look up"),
    ),
  ),
);
