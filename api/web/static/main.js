// Chooses the page from the address: #/, #/upkeep, #/runs/RUN, #/runs/RUN/VERSION.
// A version may be followed by /attempt/ID, /diff/OTHER and /model/NAME.

import { askForToken } from "./api.js";
import { diffPage } from "./diff.js";
import { showsLatest } from "./dom.js";
import { runsPage } from "./lists.js";
import { runPage } from "./run.js";
import { upkeepPage } from "./upkeep.js";
import { versionPage } from "./version.js";

const main = document.querySelector("main");
const show = showsLatest(main);

async function page() {
  const [, first, runSegment, version, ...rest] = location.hash.split("/").map(decodeURIComponent);
  const run = runSegment?.replace("~", "/");
  if (first === "upkeep") return upkeepPage();
  if (first !== "runs" || !run) return runsPage();
  if (!version) return runPage(run);
  const options = Object.fromEntries(rest.flatMap((key, at) => (at % 2 ? [] : [[key, rest[at + 1]]])));
  return (options.diff ? diffPage : versionPage)(run, version, options);
}

async function render() {
  await show(page());
  document.title = `${main.querySelector("h1")?.textContent ?? "Problem"} · ckptd`;
}

addEventListener("hashchange", () => render().then(() => main.focus()));
document.getElementById("change-token").addEventListener("click", async () => {
  if (await askForToken("Enter a token, or nothing to go without one.")) render();
});
render();
