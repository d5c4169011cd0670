// A version's tensors as a tree of their dotted names. Only what is open becomes elements.

import { pages } from "./api.js";
import { count, h, inBatches, plural, problem, put, quiet, size } from "./dom.js";

const PAGE_SIZE = 10000;
const byName = new Intl.Collator("en", { numeric: true }).compare;

/** Groups tensors, whose names agree up to `start`, by the next part of their names. */
function branches(tensors, start) {
  const groups = new Map();
  for (const tensor of tensors) {
    const label = tensor.name.slice(start, tensor.name.indexOf(".", start) + 1 || undefined);
    if (!groups.has(label)) groups.set(label, []);
    groups.get(label).push(tensor);
  }
  return [...groups].sort(([a], [b]) => byName(a, b));
}

export function tensorTree(path, params, total, onChoose) {
  const tensors = [];
  const list = h("div", { class: "tree" });
  const status = h("p", { class: "quiet", role: "status" });
  const search = h("input", { type: "search", "aria-label": "Find tensors", placeholder: "Find" });

  function leaf(tensor, start) {
    const onclick = ({ currentTarget }) => {
      list.querySelector("[aria-current]")?.removeAttribute("aria-current");
      currentTarget.setAttribute("aria-current", true);
      onChoose(tensor);
    };
    const facts = quiet(`${tensor.dtype} [${tensor.shape.join(", ")}]`);
    return h("li", {}, h("button", { type: "button", onclick }, tensor.name.slice(start), facts));
  }

  function branch(label, members, start, open) {
    if (members.length === 1) return leaf(members[0], start);
    const bytes = members.reduce((sum, tensor) => sum + tensor.bytes, 0);
    const summary = h("summary", {}, label, " ", quiet(`${count(members.length)} · ${size(bytes)}`));
    const details = h("details", { open }, summary);
    const expand = () => details.append(level(members, start + label.length));
    details.addEventListener("toggle", expand, { once: true });
    return h("li", {}, details);
  }

  /** The only folder of a level opens by itself. */
  function level(members, start) {
    const groups = branches(members, start);
    const lone = groups.filter(([, group]) => group.length > 1).length === 1;
    return inBatches(h("ul"), groups, ([label, group]) => branch(label, group, start, lone));
  }

  function render() {
    const words = search.value.toLowerCase().split(" ").filter(Boolean);
    if (words.length) {
      const found = tensors.filter(({ key }) => words.every((word) => key.includes(word)));
      put(list, inBatches(h("ul"), found, (tensor) => leaf(tensor, 0)));
      put(status, `${count(found.length)} of ${plural(tensors.length, "tensor")}`);
    } else {
      put(list, level(tensors, 0));
      put(status, plural(tensors.length, "tensor"));
    }
  }

  async function load() {
    for await (const page of pages(`${path}/tensors`, PAGE_SIZE, params)) {
      const first = !tensors.length;
      for (const tensor of page.tensors) tensors.push({ ...tensor, key: tensor.name.toLowerCase() });
      if (first || page.next == null) render();
      if (first && tensors.length) onChoose(tensors.find((t) => t.shape.length > 1) ?? tensors[0]);
      if (page.next != null) put(status, `Loading ${count(tensors.length)} of ${count(total)}…`);
      if (!first && !list.isConnected) return;
    }
  }

  search.addEventListener("input", render);
  load().catch((error) => put(list, problem(error)));
  return [search, status, list];
}
