// One version: its facts, tags, warnings, models, tensors, views and files.

import { loadManifest, request, runSegment, versionPath } from "./api.js";
import { cutPictures } from "./cut.js";
import { count, facts, figure, flawBadges, h, moment, put, section, showsLatest, size, table } from "./dom.js";
import { fileLists } from "./files.js";
import { viewForm } from "./form.js";
import { runLink } from "./lists.js";
import { loadingTabs } from "./loading.js";
import { chooseModel, modelList, modelParams } from "./models.js";
import { loadSummary, summaryFacts } from "./summary.js";
import { tagControls } from "./tags.js";
import { tensorTree } from "./tree.js";

const HEADLINES = {
  crc_mismatch: "A file's own checksum does not match its content.",
  incremental: "This save holds only what changed since an earlier one.",
  looks_unsplit: "The ranks seem to hold whole tensors, although the layout describes slices.",
  replicas_differ: "Copies that should be equal differ between ranks.",
  unmerged_tensors: "Some tensors may be only one process's part, so views refuse them.",
  unverified: "An encrypted file came without its key, so it could not be checked.",
};

function warning({ code, detail }) {
  const headline = Object.hasOwn(HEADLINES, code) && [h("strong", {}, HEADLINES[code]), h("br")];
  return h("p", { class: "warning" }, headline, detail);
}

function entries(title, object) {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const columns = [["Name", ([name]) => name], ["Value", ([, value]) => text(value)]];
  return Object.keys(object).length > 0 && section(title, table(columns, Object.entries(object)));
}

/** It fills in later, since statistics may still be to come. An encrypted model gives none. */
function flaws(manifest, model) {
  const element = h("span", { id: "flaws" });
  const params = [...modelParams(manifest, model), ["replicas", "first"], ["limit", 1]];
  request(`${versionPath(manifest.run, manifest.id)}/stats`, params).then(
    (stats) => put(element, flawBadges(stats)),
    () => {},
  );
  return element;
}

async function explorer(manifest, model, summary) {
  const params = modelParams(manifest, model);
  const path = versionPath(manifest.run, manifest.id);
  const title = params.length ? `Tensors of ${model.name}` : "Tensors";
  const pictures = h("div", { id: "cut" });
  const show = showsLatest(pictures);
  const chosen = {};
  const choose = (key) => (value) => {
    chosen[key] = value;
    if (chosen.tensor && chosen.view) show(cutPictures(path, chosen.tensor, chosen.view));
  };
  const form = await viewForm(path, params, summary, choose("view"));
  return h(
    "div",
    { class: "columns" },
    section(title, tensorTree(path, params, model.tensor_count, choose("tensor"))),
    h("div", {}, section("How it is cut", pictures), section("Download", form)),
  );
}

export async function versionPage(run, version, { attempt, model: modelName }) {
  const manifest = await loadManifest(run, version, attempt);
  const model = chooseModel(manifest, modelName);
  const [summary, tags] = await Promise.all([model && loadSummary(manifest, model), manifest.id && tagControls(manifest)]);
  const scores = Object.entries(manifest.scores).map(([name, value]) => [name, figure(value, 6)]);
  const loading = manifest.id && h("section", {}, h("h2", {}, "Load it"));
  if (loading) showsLatest(loading)(loadingTabs(manifest, model, summary));
  const title = h("h1", {}, runLink(run), ` / ${manifest.version}`);
  return [
    h("div", { class: "heading" }, title, tags?.badges, model && flaws(manifest, model), tags?.form),
    facts([
      ...(summary ? summaryFacts(summary) : []),
      ["Tensors", manifest.id ? count(model?.tensor_count ?? 0) : "–"],
      ["Files", count(manifest.files.length)],
      ["Size", size(manifest.bytes)],
      ["Committed", manifest.id ? moment(manifest.committed_at) : "not yet"],
      ["Id", h("code", {}, manifest.id ?? "–")],
    ]),
    scores.length > 0 && facts(scores),
    manifest.warnings.map(warning),
    modelList(manifest, model, `#/runs/${runSegment(run)}/${version}`),
    loading,
    model?.tensor_count > 0 && (await explorer(manifest, model, summary)),
    entries("Values", manifest.values),
    entries("Metadata", manifest.metadata),
    fileLists(manifest),
  ];
}
