// Building elements. Children are nodes or plain text, so no name from a file becomes markup.

const BATCH = 200;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return put(element, children);
}

/** Replaces the children. Arrays are flattened; null, undefined and false are left out. */
export function put(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) element.append(child);
  }
  return element;
}

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const quiet = (text) => h("span", { class: "quiet" }, text);
export const section = (title, ...children) => h("section", {}, h("h2", {}, title), children);
export const problem = (error) => h("p", { class: "problem", role: "alert" }, error.message);
export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/** A measured number, to a few digits. No digit before the point is rounded to a zero. */
export function figure(value, digits = 4) {
  if (value == null) return "–";
  const magnitude = Math.abs(value);
  if (value && (magnitude < 1e-3 || magnitude >= 1e6)) return value.toExponential(digits - 1).replace(/\.?0*e/, "e");
  return `${Number(magnitude >= 10 ** digits ? value.toFixed() : value.toPrecision(digits))}`;
}

export const flawBadges = ({ nan, inf } = {}) =>
  [[nan, "NaN"], [inf, "infinite"]].map(
    ([number, what]) => number > 0 && h("span", { class: "tag bad" }, `${count(number)} ${what}`),
  );

export function copyButton(element) {
  const onclick = () => {
    getSelection().selectAllChildren(element);
    document.execCommand("copy"); // Over plain HTTP, another machine's page has no navigator.clipboard.
  };
  return h("button", { type: "button", onclick }, "Copy");
}

export function moment(time) {
  const style = { dateStyle: "medium", timeStyle: "short" };
  return time ? h("time", { datetime: time }, new Date(time).toLocaleString([], style)) : "–";
}

export function facts(pairs) {
  const pair = ([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl", {}, pairs.map(pair));
}

/** Fills `parent` a batch at a time, so a long list costs only what is looked at. */
export function inBatches(parent, items, render, wrap = (button) => h("li", {}, button), first = BATCH) {
  const show = (start) => {
    const end = start ? start + BATCH : first;
    const nodes = items.slice(start, end).map(render);
    parent.append(...nodes);
    if (end < items.length) {
      const onclick = () => {
        more.remove();
        show(end)?.querySelector("a, button, summary")?.focus();
      };
      const left = count(items.length - end);
      const more = wrap(h("button", { type: "button", onclick }, `Show more (${left} left)`));
      parent.append(more);
    }
    return nodes[0];
  };
  show(0);
  return parent;
}

/** A column is [heading, item => content, whether it holds numbers]. */
export function table(columns, items, firstRows) {
  const kind = (column) => ({ class: column[2] && "number" });
  const row = (item) => h("tr", {}, columns.map((column) => h("td", kind(column), column[1](item))));
  const wide = (button) => h("tr", {}, h("td", { colspan: columns.length }, button));
  const head = h("tr", {}, columns.map((column) => h("th", kind(column), column[0])));
  return h("table", {}, h("thead", {}, head), inBatches(h("tbody"), items, row, wide, firstRows));
}

/** Returns a function that shows a promise's nodes in `element`, unless a later one came. */
export function showsLatest(element) {
  let latest;
  return async (promise) => {
    latest = promise;
    element.setAttribute("aria-busy", true);
    const nodes = await promise.catch(problem);
    if (latest !== promise) return;
    put(element, nodes).removeAttribute("aria-busy");
  };
}
