// The list of runs, and links to runs and versions.

import { listing, runSegment } from "./api.js";
import { count, h, moment, put, size, table } from "./dom.js";

export const runLink = (run) => h("a", { href: `#/runs/${runSegment(run)}` }, run);

export function versionLink(run, name, attempt) {
  const href = `#/runs/${runSegment(run)}/${name}${attempt ? `/attempt/${attempt}` : ""}`;
  return h("a", { href }, name);
}

export const SPACE = [
  ["Size", (item) => size(item.bytes), true],
  ["Deleting frees", (item) => size(item.exclusive_bytes), true],
];

function searchable(columns, runs) {
  const found = h("div");
  const oninput = () => {
    const words = search.value.toLowerCase().split(" ");
    const matches = runs.filter(({ name }) => words.every((word) => name.toLowerCase().includes(word)));
    put(found, matches.length ? table(columns, matches) : h("p", { role: "status" }, "No run has such a name."));
  };
  const search = h("input", { type: "search", "aria-label": "Find runs", placeholder: "Find", oninput });
  oninput();
  return [search, found];
}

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
  return [h("h1", {}, "Runs"), h("section", {}, runs.length ? searchable(columns, runs) : empty)];
}
