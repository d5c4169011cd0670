// A version's tags, and the form that moves one to it.

import { request, runPath, runSegment } from "./api.js";
import { h, put, showsLatest } from "./dom.js";

/** `tags` maps each tag to the name of its version. */
export const tagBadges = (tags, version) =>
  Object.keys(tags).filter((tag) => tags[tag] === version).map((tag) => h("span", { class: "tag" }, tag));

/** Moves the tag only from where the page said it was. */
async function moveTag(manifest, tag, from) {
  const path = `v1/tags/${runSegment(manifest.run)}/${encodeURIComponent(tag)}`;
  const now = from && (await request(path));
  if (now && now.version !== from) throw new Error(`Someone has moved ${tag} to ${now.version} meanwhile.`);
  const headers = now ? { "If-Match": `"${now.id}"` } : { "If-None-Match": "*" };
  await request(path, [], "PUT", { headers, body: JSON.stringify({ version: manifest.id }) });
  return from ? `${tag} has moved here from ${from}.` : `${tag} now names this version.`;
}

/** Resolves to {badges, form}. The form keeps the badges up to date. */
export async function tagControls(manifest) {
  const [badges, known] = [h("span", { id: "tags" }), h("datalist", { id: "known-tags" })];
  const input = h("input", {
    name: "tag", list: "known-tags", required: true, autocomplete: "off", "aria-label": "Tag", placeholder: "Tag",
  });
  const button = h("button");
  const outcome = h("div", { role: "status" });
  const show = showsLatest(outcome);
  let tags;

  const holder = () => (Object.hasOwn(tags, input.value.trim()) ? tags[input.value.trim()] : null);
  const label = () => {
    button.disabled = holder() === manifest.version;
    put(button, holder() && !button.disabled ? `Move here from ${holder()}` : "Tag this version");
  };
  const refresh = async () => {
    ({ tags } = await request(runPath(manifest.run), [["limit", 1]]));
    put(badges, tagBadges(tags, manifest.version));
    put(known, Object.keys(tags).map((value) => h("option", { value })));
    label();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    show(moveTag(manifest, input.value.trim(), holder()).finally(refresh));
  };
  await refresh();
  return { badges, form: h("form", { id: "tagging", onsubmit, oninput: label }, input, known, " ", button, outcome) };
}
