// What a model is: its architecture by the config beside it, and its parameters.

import { fileUrl, request, versionPath } from "./api.js";
import { count, h, size } from "./dom.js";
import { modelParams } from "./models.js";

const LARGEST_CONFIG = 2 ** 20;

export const folderOf = (path) => path.slice(0, path.lastIndexOf("/") + 1);

/** The config in the model's folder or, as rank files have it, in the nearest one above. */
function findConfig({ files }, model) {
  const isOurs = ({ path, bytes }) =>
    /(^|\/)(adapter_)?config\.json$/.test(path) && model.files[0].startsWith(folderOf(path)) && bytes <= LARGEST_CONFIG;
  const isAdapter = /(^|\/)adapter_model[^/]*$/.test(model.files[0]);
  const fits = ({ path }) => path.endsWith("adapter_config.json") === isAdapter;
  const own = (file) => model.main || folderOf(file.path) === folderOf(model.files[0]);
  return files.filter(isOurs).filter(fits).filter(own).sort((a, b) => b.path.length - a.path.length)[0];
}

/** The server's summary, with `config`, which is empty if there is none, and its `folder`.
 * A model that cannot be read still gets a page, which then gives the reason beside its tensors. */
export async function loadSummary(manifest, model) {
  const file = findConfig(manifest, model);
  const [summary, config] = await Promise.all([
    request(`${versionPath(manifest.run, manifest.id)}/summary`, modelParams(manifest, model)).catch(() => null),
    file && request(fileUrl(manifest, file.path)).catch(() => null),
  ]);
  return { dtypes: {}, ...summary, config: config ?? {}, folder: file && folderOf(file.path) };
}

export function architectureOf(config) {
  const name = config.architectures?.[0] ?? config._class_name ?? config.model_type;
  return typeof name === "string" ? name : null;
}

export function summaryFacts({ config, parameters, dtypes, state_bytes: state }) {
  const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
  const percent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 2 }).format;
  const kinds = Object.entries(dtypes).sort(([, a], [, b]) => b - a);
  const share = ([dtype, elements]) => (kinds.length > 1 ? `${dtype} ${percent(elements / parameters)}` : dtype);
  const adapter = typeof config.peft_type === "string" && `${config.peft_type} adapter`;
  const layers = config.num_hidden_layers;
  return [
    ["Architecture", architectureOf(config) ?? adapter],
    ["Layers", Number.isInteger(layers) && count(layers)],
    ["Parameters", parameters > 0 && h("span", { title: count(parameters) }, short(parameters))],
    ["Dtypes", kinds.map(share).join(", ")],
    ["Optimizer and training state", state > 0 && size(state)],
  ].filter(([, value]) => value);
}
