// The form that describes a view, and the curl line that fetches it.

import { listing, request, token, withQuery } from "./api.js";
import { h, plural, quiet, showsLatest, size } from "./dom.js";

const options = (entries) => entries.map(([value, text]) => h("option", { value }, text ?? value));

// Several teams may each have a document of one name.
const distinct = (documents) => documents.filter(({ name }, at) => name !== documents[at - 1]?.name);

const BUILT_IN_MAPS = ["mindformers-to-hf", "hf-to-mindformers", "megatron-to-hf", "hf-to-megatron"].map((name) => [
  `builtin:${name}`,
]);

function buildFields(layouts, nameMaps) {
  const select = (name, label, ...entries) => h("label", {}, label, h("select", { name }, options(entries)));
  const text = (name, label, placeholder) => h("label", {}, label, h("input", { name, placeholder }));
  const number = (name, label, min, value = min) =>
    h("label", {}, label, h("input", { name, type: "number", min, value }));
  const stored = layouts.map(({ name }) => [name]);
  return [
    select(
      "target", "Cut for", ["", "whole tensors"], ["layout=source", "the source layout"],
      ["engine=vllm", "vLLM"], ["engine=transformers", "Transformers"],
      ...layouts.map(({ name }) => [`layout=${name}`, `layout ${name}`]),
    ),
    number("tp", "TP", 1, 2),
    number("pp", "PP", 1),
    number("rank", "Rank", 0),
    select("format", "Format", ["safetensors"], ["ckpt"]),
    select("dtype", "Cast to", ["", "as stored"], ["BF16"], ["F16"], ["F32"], ["F64"]),
    select(
      "pack", "Pack", ["", "one file"], ["ranks", "all ranks"],
      ["unified", "MindSpore unified"], ["hf", "Hugging Face folder"],
    ),
    select("name_map", "Name map", ["", "none"], ...nameMaps.map(({ name }) => [name]), ...BUILT_IN_MAPS),
    text("include", "Include", "*.weight"),
    text("exclude", "Exclude", "adam_* moments.*"),
    text("config", "Config from", "run/version"),
    select("from", "Read as", ["", "committed"], ["source"], ["replicated"], ...stored),
    select("replicas", "Copies that differ", ["", "refuse"], ["first", "take the first"]),
    select("crc", "MindSpore CRC", ["", "no"], ["true", "yes"]),
  ];
}

/** Hides the fields that mean nothing for the chosen view, and reads the others. */
function readView(form, modelParams) {
  const field = (name) => form.elements[name];
  const pack = field("pack").value;
  const merged = pack === "unified" || pack === "hf";
  const [kind, target] = merged ? [] : field("target").value.split("=");
  const applies = {
    target: !merged, format: !merged, rank: Boolean(kind) && !pack,
    tp: kind === "engine", pp: kind === "engine", config: kind === "engine" || pack === "hf",
  };
  for (const [name, shown] of Object.entries(applies)) field(name).parentNode.hidden = !shown;
  const value = (name) => (applies[name] === false ? "" : field(name).value.trim());
  const single = ["tp", "pp", "config", "name_map", "dtype", "from", "replicas", "crc"];
  const globs = (name) => value(name).split(" ").map((glob) => [name, glob]);
  return {
    pack,
    format: value("format"),
    rank: kind ? Number(field("rank").value) : null,
    params: [...modelParams, [kind, target], ...single.map((name) => [name, value(name)])],
    filters: [...globs("include"), ...globs("exclude")],
  };
}

function curlLine(path, view) {
  const params = [...view.params, ...view.filters];
  const url = view.pack
    ? withQuery(`${path}/weights.tar`, [["pack", view.pack], ["format", view.format], ...params])
    : withQuery(`${path}/weights.${view.format}`, [...params, ["rank", view.rank]]);
  const access = token() ? ` -H "Authorization: Bearer $CKPTD_TOKEN"` : "";
  return `curl -f -OJ${access} '${new URL(url, location.href)}'`;
}

async function summary(path, view) {
  if (view.pack) return [];
  const params = [...view.params, ...view.filters, ["rank", view.rank], ["format", view.format]];
  const plan = await request(`${path}/plan`, [...params, ["limit", 1]]);
  if (plan.refusal) throw new Error(plan.refusal);
  const dropped = plan.counts.dropped ? `; ${plural(plan.counts.dropped, "tensor")} left out` : "";
  return quiet(`${plan.file_name}: ${size(plan.bytes)}, ${plural(plan.tensor_count, "tensor")}${dropped}`);
}

export async function viewForm(path, modelParams, onChange) {
  const [{ layouts }, { name_maps: nameMaps }] = await Promise.all([
    listing("v1/layouts", "layouts"),
    listing("v1/name-maps", "name_maps"),
  ]);
  const onsubmit = (event) => event.preventDefault();
  const form = h("form", { class: "fields", onsubmit }, buildFields(distinct(layouts), distinct(nameMaps)));
  const line = h("pre", { id: "curl" });
  const outcome = h("span", { id: "outcome", role: "status" });
  const show = showsLatest(outcome);

  const copy = () => {
    getSelection().selectAllChildren(line);
    navigator.clipboard?.writeText(line.textContent);
  };
  const update = () => {
    const view = readView(form, modelParams);
    line.textContent = curlLine(path, view);
    show(summary(path, view));
    onChange(view);
  };
  form.addEventListener("change", update);
  update();
  return [form, line, h("button", { type: "button", onclick: copy }, "Copy"), " ", outcome];
}
