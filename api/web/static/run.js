// One run: the chart of its history, and the list of its versions.

import { listing, loadManifest, pages, request, runPath, runSegment } from "./api.js";
import { changes, sizeOfChange } from "./changes.js";
import { chart } from "./chart.js";
import { diffForm } from "./diff.js";
import { count, figure, flawBadges, h, moment, problem, put, quiet, section, showsLatest, table } from "./dom.js";
import { SPACE, versionLink } from "./lists.js";
import { tagBadges } from "./tags.js";

const PAGE_SIZE = 100;
const SCORE_COLUMNS = 3;
const REDRAW_MS = 1000;
const BOUND_NOTE = "the weights moved at least this far, and usually much further";

const scoreOf = (version, name) => (Object.hasOwn(version.scores, name) ? version.scores[name] : null);

/** The score that retention goes by comes first, and then losses. */
function scoreNames(history, policy) {
  const names = [...new Set(history.flatMap(({ scores }) => Object.keys(scores)))].sort();
  const rank = (name) => (name === policy?.keep_best?.score ? 0 : /loss/i.test(name) ? 1 : 2);
  return names.sort((a, b) => rank(a) - rank(b));
}

/** Both manifests, and the models that the run's figures are of. */
async function loadPair(run, version, previous) {
  const [newer, older] = await Promise.all([version, previous].map(({ id }) => loadManifest(run, id)));
  const main = newer.models.filter((model) => model.main);
  return [newer, older, main.length ? main : newer.models];
}

async function movedMost(run, version, previous) {
  if (!previous) return section("What moved most", `No earlier weights can be compared with ${version.name}.`);
  const title = ["What moved most from ", versionLink(run, previous.name), " to ", versionLink(run, version.name)];
  return section(title, changes(...(await loadPair(run, version, previous))));
}

/** Measures each version's size of change, the newest first, until the page is left.
 * `onProgress` gets a map from version to size. */
function measureButton(run, byName, onProgress) {
  const element = h("p");
  const measure = async () => {
    const versions = [...byName.values()].filter(({ previous }) => previous).reverse();
    const sizes = new Map();
    let drawn = -Infinity;
    for (const version of versions) {
      if (!element.isConnected) return [];
      put(element, quiet(`Measuring ${count(sizes.size + 1)} of ${count(versions.length)}…`));
      const pair = loadPair(run, version, byName.get(version.previous));
      sizes.set(version, await pair.then((found) => sizeOfChange(...found)).catch(unlessAbsent));
      if (performance.now() - drawn > REDRAW_MS || sizes.size === versions.length) {
        onProgress(sizes);
        drawn = performance.now();
      }
    }
    return [];
  };
  const onclick = () => showsLatest(element)(measure());
  return put(element, h("button", { type: "button", onclick }, "Chart the exact size of change, which reads every version"));
}

function historyChart(run, history, byName, names) {
  const [drawing, moved] = [h("div"), h("div")];
  const show = showsLatest(moved);
  const onchange = () => draw();
  const score = h("select", { name: "score", onchange }, names.map((name) => h("option", { value: name }, name)));
  const pending = history.filter((version) => version.pending).length;
  const absent = pending ? "not measured yet" : "nothing to show";

  const onChoose = (version) =>
    show(movedMost(run, version, byName.get(version.previous))).then(() => moved.scrollIntoView({ block: "nearest" }));

  let change = { title: "Change of norms", value: (version) => version.least_change, note: BOUND_NOTE, absent };
  const onMeasured = (sizes) => {
    change = { title: "Size of change", value: (version) => sizes.get(version), absent };
    draw();
  };

  function draw() {
    const series = [
      ...(names.length ? [{ title: score.value, value: (version) => scoreOf(version, score.value) }] : []),
      { title: "Weight norm", value: ({ norm }) => norm, absent },
      change,
    ];
    const describe = (version) => [
      h("strong", {}, version.name),
      series.map(({ title, value }) => h("span", {}, quiet(`${title} `), figure(value(version), 6))),
      flawBadges(version),
    ];
    put(drawing, chart(history, series, { describe, onChoose }));
  }

  draw();
  const late = pending > 0 && ` The statistics of ${count(pending)} are still to come.`;
  const top = h(
    "div",
    { class: "heading" },
    h("h2", {}, "History"),
    h("span", { class: "quiet" }, "Click a version to list the tensors that moved most.", late),
    names.length > 1 && h("label", {}, "Score ", score),
  );
  const measure = history.some(({ previous }) => previous) && measureButton(run, byName, onMeasured);
  return [h("section", {}, top, drawing, measure), moved];
}

/** The space that a version takes is dear to work out, so the list is fetched as it is looked at. */
function versionList(run, first, more, { byName, names, latest }) {
  const name = (version) => [
    versionLink(run, version.name, version.id ? null : version.attempt),
    version.id && [
      version.id === latest?.id && h("span", { class: "tag" }, "latest"),
      tagBadges(first.tags, version.name),
      flawBadges(byName.get(version.name)),
    ],
  ];
  const reasons = ({ kept_because: codes = [] }) => quiet(codes.join(", ").replaceAll("_", " "));
  const columns = [
    ["Version", name],
    ["Committed", (version) => (version.id ? moment(version.committed_at) : quiet("still open"))],
    ...names.slice(0, SCORE_COLUMNS).map((score) => [score, (version) => figure(scoreOf(version, score)), true]),
    ...(first.versions[0].kept_because ? [["Kept because", reasons]] : []),
    ["Tensors", (version) => (version.id ? count(version.tensor_count) : "–"), true],
    ...SPACE,
  ];
  const list = table(columns, first.versions);
  const onclick = async () => {
    button.disabled = true;
    try {
      const { value: page } = await more.next();
      list.tBodies[0].append(...table(columns, page.versions).tBodies[0].rows);
      button.hidden = page.next == null;
      button.disabled = false;
    } catch (error) {
      button.replaceWith(problem(error));
    }
  };
  const button = h("button", { type: "button", onclick }, "Show older versions");
  return section("Versions", list, first.next != null && h("p", {}, button));
}

/** A run need have no commit and no policy, and retention may delete a version at any time. */
function unlessAbsent(error) {
  if (error.status !== 404) throw error;
}

export async function runPage(run) {
  const more = pages(runPath(run), PAGE_SIZE);
  const [{ value: first }, found, latest] = await Promise.all([
    more.next(),
    listing(`v1/history/${runSegment(run)}`, "versions").catch(unlessAbsent),
    loadManifest(run, "latest").catch(unlessAbsent),
  ]);
  const policy = first.versions[0].kept_because && (await request(`v1/retention/${runSegment(run)}`).catch(unlessAbsent));
  const history = found?.versions ?? [];
  const byName = new Map(history.map((version) => [version.name, version]));
  const names = scoreNames(history, policy);
  return [
    h("h1", {}, run),
    history.length > 1 && historyChart(run, history, byName, names),
    versionList(run, first, more, { byName, names, latest }),
    history.length > 1 && section("Compare two versions", diffForm(run, history.toReversed())),
  ];
}
