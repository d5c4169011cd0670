// The form that describes a view, and the curl line that fetches it.

import { curlLine, listing, plans, request, withQuery } from "./api.js";
import { copyButton, h, plural, quiet, showsLatest, size } from "./dom.js";

const CASTS = ["BF16", "F16", "F32", "F64"];
const MOST_PROBES = 24; // Of one field. Further options are offered untried.

const options = (entries) => entries.map(([value, text]) => h("option", { value }, text ?? value));

// Several teams may each have a document of one name.
const distinct = (documents) => documents.filter(({ name }, at) => name !== documents[at - 1]?.name);

const BUILT_IN_MAPS = ["mindformers-to-hf", "hf-to-mindformers", "megatron-to-hf", "hf-to-megatron"].map((name) => [
  `builtin:${name}`,
]);

function buildFields(layouts, nameMaps, model) {
  const select = (name, label, ...entries) => h("label", {}, label, h("select", { name }, options(entries)));
  const text = (name, label, placeholder) => h("label", {}, label, h("input", { name, placeholder }));
  const number = (name, label, min, value = min) =>
    h("label", {}, label, h("input", { name, type: "number", min, value }));
  const stored = layouts.map(({ name }) => [name]);
  return [
    select(
      "target", "Cut for", ["", "whole tensors"], ...(model.ranks > 1 ? [["layout=source", "the source layout"]] : []),
      ["engine=vllm", "vLLM"], ["engine=transformers", "Transformers"],
      ...layouts.map(({ name }) => [`layout=${name}`, `layout ${name}`]),
    ),
    number("tp", "TP", 1, 2),
    number("pp", "PP", 1),
    number("rank", "Rank", 0),
    select("format", "Format", ["safetensors"], ["ckpt"]),
    select("dtype", "Cast to", ["", "as stored"], ...CASTS.map((dtype) => [dtype])),
    select(
      "pack", "Pack", ["", "one file"], ["ranks", "all ranks"],
      ["unified", "MindSpore unified"], ["hf", "Hugging Face folder"],
    ),
    select("name_map", "Name map", ["", "none"], ...BUILT_IN_MAPS, ...nameMaps.map(({ name }) => [name])),
    text("include", "Include", "*.weight"),
    text("exclude", "Exclude", "adam_* moments.*"),
    text("config", "Config from", "run/version"),
    select("from", "Read as", ["", "committed"], ["source"], ["replicated"], ...stored),
    select("replicas", "Copies that differ", ["", "refuse"], ["first", "take the first"]),
    select("crc", "MindSpore CRC", ["", "no"], ["true", "yes"]),
  ];
}

/** Each option that suits only some models, with the parameters of a view that would use it. */
function doubtfulOptions(form) {
  const given = (name) => [...form.elements[name].options].filter(({ value }) => value).slice(0, MOST_PROBES);
  const mapped = [["name_map", form.elements.name_map.value]];
  const cut = ([kind, target]) => [[kind, target], ["tp", kind === "engine" ? 1 : null], ["rank", 0]];
  return [
    ...given("target").map((option) => [option, [...mapped, ...cut(option.value.split("="))]]),
    ...given("pack").filter(({ value }) => value === "hf").map((option) => [option, [...mapped, ["pack", "hf"]]]),
    ...given("name_map").map((option) => [option, [["name_map", option.value]]]),
  ];
}

function offer(option, offered) {
  option.hidden = option.disabled = !offered && !option.selected;
}

/** Hides the fields that mean nothing for the model or the chosen view, and reads the others. */
function readView(form, modelParams, model) {
  const field = (name) => form.elements[name];
  const hasChoice = (name) => [...field(name).options].some((option) => option.value && !option.hidden);
  const merged = ["unified", "hf"].includes(field("pack").value);
  const [kind, target] = merged ? [] : field("target").value.split("=");
  const all = field("pack").querySelector("[value=ranks]");
  if (!kind) all.selected = false;
  offer(all, kind);
  const pack = field("pack").value;
  const applies = {
    target: !merged && hasChoice("target"), format: !merged, rank: Boolean(kind) && !pack,
    tp: kind === "engine", pp: kind === "engine", name_map: hasChoice("name_map"),
    config: kind === "engine" || pack === "hf" || model.folder == null,
    dtype: CASTS.some((dtype) => model.dtypes[dtype]), from: model.ranks > 1,
    replicas: Boolean(model.copies_differ || field("from").value), crc: !merged && field("format").value === "ckpt",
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

function viewUrl(path, view) {
  const params = [...view.params, ...view.filters];
  return view.pack
    ? withQuery(`${path}/weights.tar`, [["pack", view.pack], ["format", view.format], ...params])
    : withQuery(`${path}/weights.${view.format}`, [...params, ["rank", view.rank]]);
}

async function describe(path, view) {
  if (view.pack) return [];
  const params = [...view.params, ...view.filters, ["rank", view.rank], ["format", view.format]];
  const plan = await request(`${path}/plan`, [...params, ["limit", 1]]);
  if (plan.refusal) throw new Error(plan.refusal);
  const dropped = plan.counts.dropped ? `; ${plural(plan.counts.dropped, "tensor")} left out` : "";
  return quiet(`${plan.file_name}: ${size(plan.bytes)}, ${plural(plan.tensor_count, "tensor")}${dropped}`);
}

/** `model` is its summary. */
export async function viewForm(path, modelParams, model, onChange) {
  const [{ layouts }, { name_maps: nameMaps }] = await Promise.all([
    listing("v1/layouts", "layouts"),
    listing("v1/name-maps", "name_maps"),
  ]);
  const onsubmit = (event) => event.preventDefault();
  const form = h("form", { class: "fields", onsubmit }, buildFields(distinct(layouts), distinct(nameMaps), model));
  const line = h("pre", { id: "curl" });
  const outcome = h("span", { id: "outcome", role: "status" });
  const show = showsLatest(outcome);

  const update = () => {
    const view = readView(form, modelParams, model);
    line.textContent = curlLine(viewUrl(path, view));
    show(describe(path, view));
    onChange(view);
  };

  // The server knows what suits a model, so it is asked, one plan at a time.
  let round = 0;
  const probe = async () => {
    const own = ++round;
    const reading = ["config", "from"].map((name) => [name, form.elements[name].value.trim()]);
    form.setAttribute("aria-busy", true);
    for (const [option, params] of doubtfulOptions(form)) {
      const suits = await plans(path, [...modelParams, ...reading, ["replicas", "first"], ...params]);
      if (own !== round || !form.isConnected) return;
      offer(option, suits);
      readView(form, modelParams, model);
    }
    form.removeAttribute("aria-busy");
  };

  form.addEventListener("change", ({ target }) => {
    update();
    if (["config", "from", "name_map"].includes(target.name)) probe();
  });
  for (const [option] of doubtfulOptions(form)) offer(option, false);
  update();
  probe();
  return [form, line, copyButton(line), " ", outcome];
}
