// Which tensors differ between two versions.

import { request, runSegment, versionPath } from "./api.js";
import { count, facts, h, inBatches, section } from "./dom.js";

export function diffForm(run, versions) {
  const choice = (chosen) =>
    h("select", {}, versions.map(({ name }, at) => h("option", { selected: at === chosen }, name)));
  const [newer, older] = [choice(0), choice(1)];
  const onsubmit = (event) => {
    event.preventDefault();
    const against = encodeURIComponent(`${run}/${older.value}`);
    location.hash = `#/runs/${runSegment(run)}/${newer.value}/diff/${against}`;
  };
  return h(
    "form",
    { class: "fields", onsubmit },
    h("label", {}, "Version", newer),
    h("label", {}, "Against", older),
    h("button", { class: "primary" }, "Compare"),
  );
}

export async function diffPage(run, version, against) {
  const diff = await request(`${versionPath(run, version)}/diff`, [["against", against]]);
  const kinds = [["Changed", diff.changed], ["Added", diff.added], ["Removed", diff.removed]];
  const item = (name) => h("li", {}, h("code", {}, name));
  return [
    h("h1", {}, `${run}/${version} against ${against}`),
    facts([
      ...kinds.map(([title, names]) => [title, count(names.length)]),
      ["Unchanged", count(diff.unchanged)],
    ]),
    kinds.map(([title, names]) => names.length > 0 && section(title, inBatches(h("ul"), names, item))),
  ];
}
