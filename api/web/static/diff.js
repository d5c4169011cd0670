// Which tensors differ between two versions.

import { loadManifest, request, runSegment, versionPath } from "./api.js";
import { changes } from "./changes.js";
import { count, facts, h, inBatches, problem, section } from "./dom.js";
import { chooseModel, modelList, modelParams } from "./models.js";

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

function differences(diff, moved) {
  const kinds = [["Changed", diff.changed], ["Added", diff.added], ["Removed", diff.removed]];
  const item = (name) => h("li", {}, h("code", {}, name));
  return [
    facts([
      ...kinds.map(([title, names]) => [title, count(names.length)]),
      ["Unchanged", count(diff.unchanged)],
    ]),
    moved,
    kinds.map(([title, names]) => names.length > 0 && section(title, inBatches(h("ul"), names, item))),
  ];
}

export async function diffPage(run, version, { diff: against, model: modelName }) {
  const manifest = await loadManifest(run, version);
  const model = chooseModel(manifest, modelName);
  // Each side's main model is compared, whatever its name, until another one is chosen.
  const params = model?.main ? [] : modelParams(manifest, model);
  const compare = async () => {
    const diff = await request(`${versionPath(run, version)}/diff`, [["against", against], ...params]);
    if (!diff.changed.length) return differences(diff);
    const slash = against.lastIndexOf("/");
    const older = await loadManifest(against.slice(0, slash), against.slice(slash + 1));
    return differences(diff, section("What moved most", changes(manifest, older, [model])));
  };
  return [
    h("h1", {}, `${run}/${version} against ${against}`),
    modelList(manifest, model, `#/runs/${runSegment(run)}/${version}/diff/${encodeURIComponent(against)}`),
    await compare().catch(problem),
  ];
}
