// The list of runs, and a run's list of versions.

import { listing, runPath, runSegment } from "./api.js";
import { diffForm } from "./diff.js";
import { count, h, moment, quiet, section, size, table } from "./dom.js";

export const runLink = (run) => h("a", { href: `#/runs/${runSegment(run)}` }, run);

export function versionLink(run, name, attempt) {
  const href = `#/runs/${runSegment(run)}/${name}${attempt ? `/attempt/${attempt}` : ""}`;
  return h("a", { href }, name);
}

const SPACE = [
  ["Size", (item) => size(item.bytes), true],
  ["Deleting frees", (item) => size(item.exclusive_bytes), true],
];

export async function runsPage() {
  const { runs } = await listing("v1/checkpoints", "runs");
  const first = `curl -T model.safetensors ${new URL("v1/checkpoints/my-run/v1", location.href)}`;
  const columns = [
    ["Run", (run) => runLink(run.name)],
    ["Last commit", (run) => moment(run.committed_at)],
    ["Versions", (run) => count(run.version_count), true],
    ...SPACE,
  ];
  const empty = ["Nothing is stored yet. Upload a checkpoint:", h("pre", {}, first)];
  return [h("h1", {}, "Runs"), h("section", {}, runs.length ? table(columns, runs) : empty)];
}

export async function runPage(run) {
  const { versions, tags } = await listing(runPath(run), "versions");
  const committed = versions.filter((version) => version.id);
  const name = (version) => [
    versionLink(run, version.name, version.id ? null : version.attempt),
    version === committed[0] && h("span", { class: "tag" }, "latest"),
    Object.entries(tags)
      .filter(([, target]) => version.id && target === version.name)
      .map(([tag]) => h("span", { class: "tag" }, tag)),
  ];
  const columns = [
    ["Version", name],
    ["Committed", (version) => (version.id ? moment(version.committed_at) : quiet("still open"))],
    ["Tensors", (version) => (version.id ? count(version.tensor_count) : "–"), true],
    ...SPACE,
  ];
  return [
    h("h1", {}, run),
    h("section", {}, table(columns, versions)),
    committed.length > 1 && section("Compare two versions", diffForm(run, committed)),
  ];
}
