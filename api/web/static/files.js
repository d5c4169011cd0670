// A version's files, as links.

import { curlLine, fileUrl, send, token } from "./api.js";
import { h, section, showsLatest, size, table } from "./dom.js";

const LARGEST_IN_MEMORY = 2 ** 28;

/** A link cannot carry the token, so the page fetches the file, and has the browser save that. */
async function saveWithToken(url, { path, bytes }) {
  if (bytes > LARGEST_IN_MEMORY) {
    return ["A browser cannot fetch so large a file with a token. Use curl:", h("pre", {}, curlLine(url))];
  }
  const href = URL.createObjectURL(await (await send(url)).blob());
  h("a", { href, download: path.split("/").at(-1) }).click();
  URL.revokeObjectURL(href);
  return [];
}

function fileLink(manifest, file) {
  const href = fileUrl(manifest, file.path);
  const outcome = h("div", { role: "status" });
  const onclick = (event) => {
    if (!token()) return;
    event.preventDefault();
    showsLatest(outcome)(saveWithToken(href, file));
  };
  return [h("a", { href, onclick }, h("code", {}, file.path)), outcome];
}

export function fileLists(manifest) {
  const bytes = ["Size", (file) => size(file.bytes), true];
  const unfinished = [["Path", (file) => h("code", {}, file.path)], ["Received", (file) => size(file.received), true], bytes];
  const whole = [
    ["Path", (file) => fileLink(manifest, file)],
    ["Format", (file) => file.format],
    ["Rank", (file) => file.rank ?? "–", true],
    bytes,
  ];
  return [
    manifest.uploads.length > 0 && section("Unfinished uploads", table(unfinished, manifest.uploads)),
    section("Files", table(whole, manifest.files)),
  ];
}
