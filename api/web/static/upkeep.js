// The store's space, what was never committed, collection, compression and scrub.

import { request } from "./api.js";
import { count, facts, h, moment, plural, put, quiet, section, showsLatest, size, table } from "./dom.js";
import { runLink, versionLink } from "./lists.js";

const names = (list) => list.slice(0, 20).join(", ") + (list.length > 20 ? ", …" : "");

function space(status) {
  const unbounded = status.free_bytes > 2 ** 62;
  return facts([
    ["Uploaded", size(status.logical_bytes)],
    ["Stored", size(status.stored_bytes)],
    ["Saved by storing equal bytes once", size(status.saved_bytes.deduplication)],
    ["Saved by differences from earlier steps", size(status.saved_bytes.differences)],
    ["Saved by byte planes", size(status.saved_bytes.planes)],
    ["Saved by casts of F32 masters", size(status.saved_bytes.casts)],
    ["Free", unbounded ? "no limit" : size(status.free_bytes)],
    ["Versions", count(status.versions)],
    ["Damaged blobs", count(status.damaged_blobs)],
  ]);
}

function openVersions(versions) {
  const columns = [
    ["Run", (open) => runLink(open.run)],
    ["Version", (open) => versionLink(open.run, open.version, open.attempt)],
    ["Attempt", (open) => open.attempt ?? "–"],
    ["Last write", (open) => moment(open.updated_at)],
    ["Expires", (open) => moment(open.expires_at)],
    ["Size", (open) => size(open.bytes), true],
  ];
  return versions.length ? table(columns, versions) : quiet("Everything uploaded is committed.");
}

function scrubResult({ checked_bytes: bytes, damaged }) {
  const columns = [
    ["Damaged version", (hit) => [runLink(hit.run), " / ", versionLink(hit.run, hit.version)]],
    ["Tensors", (hit) => names(hit.tensors)],
    ["Files", (hit) => names(hit.files)],
  ];
  if (!damaged.length) return `checked ${size(bytes)} and found no damage.`;
  const hit = plural(damaged.length, "version");
  return [`found damage in ${hit}. Uploading the same files heals it.`, table(columns, damaged)];
}

const freedResult = ({ error, freed_bytes: freed }) =>
  error ? `failed: ${error}` : `freed ${size(freed)}.`;

function job(state, progress, describe, label, route, onDone) {
  const last = state.last && ["The last one, ", moment(state.last.finished_at), ", ", describe(state.last)];
  const outcome = h("div", { role: "status" }, state.running ? `Running: ${size(progress)} so far.` : last);
  const show = showsLatest(outcome);
  const onclick = () => {
    put(outcome, "Running…");
    show(request(route, [], "POST").then((result) => ["It ", describe(result)])).then(onDone);
  };
  return [outcome, h("p", {}, h("button", { type: "button", onclick }, label))];
}

export async function upkeepPage() {
  const [status, open] = await Promise.all([request("v1/status"), request("v1/admin/open")]);
  const figures = h("div", {}, space(status));
  const refresh = () => showsLatest(figures)(request("v1/status").then(space));
  const { collection, compression, scrub } = status;
  return [
    h("h1", {}, "Upkeep"),
    figures,
    section("Open uploads", openVersions(open.versions)),
    section(
      "Collection",
      job(collection, collection.freed_bytes, freedResult, "Collect now", "v1/admin/gc", refresh),
    ),
    section(
      "Compression",
      compression.enabled
        ? job(compression, compression.freed_bytes, freedResult, "Compress now", "v1/admin/compress", refresh)
        : quiet("The server runs with --compress off."),
    ),
    section("Scrub", job(scrub, scrub.checked_bytes, scrubResult, "Scrub now", "v1/admin/scrub", refresh)),
  ];
}
