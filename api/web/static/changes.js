// The tensors that moved most between two versions. Stored statistics give the change of each
// one's norm; the size of change reads both versions, so for large ones it waits to be asked for.

import { listing, request, versionPath } from "./api.js";
import { figure, flawBadges, h, plural, quiet, showsLatest, size, table } from "./dom.js";

const READ_UNASKED = 2 ** 28; // Bytes of one version.
const FIRST_ROWS = 10;

const byName = (items) => new Map(items.map((item) => [item.name, item]));

async function modelRows(newer, older, model, exact) {
  const path = (manifest) => versionPath(manifest.run, manifest.id);
  // Each side's main model is compared, whatever its name.
  const params = [["model", model.main ? null : model.name], ["replicas", "first"]];
  const [now, before, diff] = await Promise.all([
    listing(`${path(newer)}/stats`, "tensors", params),
    listing(`${path(older)}/stats`, "tensors", params),
    exact && request(`${path(newer)}/diff`, [...params, ["against", `${older.run}/${older.id}`], ["stats", true]]),
  ]);
  const [earlier, changes] = [byName(before.tensors), byName(diff ? diff.changes : [])];
  const changed = new Set(diff ? diff.changed : []);
  return now.tensors.map((tensor) => {
    const old = earlier.get(tensor.name);
    const moved = exact ? changes.get(tensor.name)?.norm : old && Math.abs(tensor.norm - old.norm);
    const spoilt = tensor.nan > (old?.nan ?? 0) || tensor.inf > (old?.inf ?? 0);
    const unmatched = !old || (changed.has(tensor.name) && moved == null);
    return { ...tensor, model: model.name, before: old?.norm, moved, spoilt, unmatched };
  });
}

function ranking(rows, exact, namesModels) {
  const moved = rows.filter((row) => row.moved || row.spoilt);
  moved.sort((a, b) => b.spoilt - a.spoilt || b.weight - a.weight || (b.moved ?? 0) - (a.moved ?? 0));
  const name = (row) => [namesModels && quiet(`${row.model} `), h("code", {}, row.name), flawBadges(row)];
  const columns = [
    ["Tensor", name],
    [exact ? "Size of change" : "Change of norm", (row) => figure(row.moved || null), true],
    ["Of its norm", (row) => (row.before && row.moved ? `${figure((100 * row.moved) / row.before, 3)}%` : "–"), true],
    ["Norm before", (row) => figure(row.before, 6), true],
    ["Norm now", (row) => figure(row.norm, 6), true],
  ];
  const none = exact ? "No floating-point tensor moved." : "No tensor's norm moved.";
  const unmatched = rows.filter((row) => row.unmatched).length;
  const note = `${plural(unmatched, "tensor")} could not be compared, being new or of another type or shape.`;
  return [
    moved.length ? table(columns, moved, FIRST_ROWS) : !unmatched && h("p", {}, none),
    unmatched > 0 && h("p", {}, note),
  ];
}

const sharedModels = (older, models) =>
  models.filter(({ main, name }) => main || older.models.some((other) => other.name === name));

async function allRows(newer, older, models, exact) {
  const rows = [];
  for (const model of models) rows.push(await modelRows(newer, older, model, exact));
  return rows.flat();
}

/** The L2 norm of the difference of all floating-point weights; null if some cannot be compared. */
export async function sizeOfChange(newer, older, models) {
  if (sharedModels(older, models).length < models.length) return null;
  const weights = (await allRows(newer, older, models, true)).filter((row) => row.weight);
  if (weights.some((row) => row.unmatched)) return null;
  return weights.reduce((sum, row) => Math.min(Math.hypot(sum, row.moved ?? 0), Number.MAX_VALUE), 0);
}

/** `newer` and `older` are manifests, and `models` are some of the newer one's. */
export function changes(newer, older, models) {
  const element = h("div", { id: "changes" }, quiet("Measuring…"));
  const show = showsLatest(element);
  const shared = sharedModels(older, models);

  async function measure(exact) {
    if (!shared.length) return h("p", {}, `Of ${plural(models.length, "model")}, the earlier version has none.`);
    const rows = await allRows(newer, older, shared, exact);
    const onclick = ({ currentTarget }) => {
      currentTarget.disabled = true;
      currentTarget.textContent = "Measuring…";
      show(measure(true));
    };
    const label = `Measure exactly, which reads up to ${size(newer.bytes + older.bytes)}`;
    const caution = quiet("A tensor can move far while its norm stays, so this order is only a hint. ");
    return [
      ranking(rows, exact, shared.length > 1),
      !exact && h("p", {}, caution, h("button", { type: "button", onclick }, label)),
    ];
  }

  show(measure(newer.bytes <= READ_UNASKED));
  return element;
}
