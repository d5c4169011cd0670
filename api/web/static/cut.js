// The picture of how one tensor is cut across ranks: as it was saved, beside the chosen view.
// A share is {selection, ranks}; a selection has a list of [start, end] pairs per dimension.

import { request } from "./api.js";
import { count, h, plural, quiet, svg } from "./dom.js";

const [LEFT, TOP, WIDTH, HEIGHT] = [22, 18, 276, 190];
const MOST_RANKS = 32; // Each costs a request.
const MOST_BOXES = 4096;
const COLOURS = 8;

/** [0, 1, 2, 5] is "0–2, 5". */
function rankText(ranks) {
  const runs = [];
  for (const rank of ranks) {
    if (runs.at(-1)?.[1] === rank - 1) runs.at(-1)[1] = rank;
    else runs.push([rank, rank]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
}

const sliceText = (selection) =>
  `[${selection.map((spans) => spans.map((span) => span.join(":")).join(" + ")).join(", ")}]`;

/** Two dimensions are drawn: those that are cut first, then the leading ones. */
function chooseDimensions(shape, shares) {
  const isCut = (dim) =>
    shares.some(({ selection }) => String(selection[dim]) !== `0,${shape[dim]}`);
  const dims = [...shape.keys()];
  const ordered = [...dims.filter(isCut), ...dims.filter((dim) => !isCut(dim))];
  return ordered.slice(0, 2).sort((a, b) => a - b);
}

/** Shares that would be drawn in the same place become one, with all their ranks. */
function mergeShares(shares, dims) {
  const merged = new Map();
  for (const share of shares) {
    const key = JSON.stringify(dims.map((dim) => share.selection[dim]));
    const ranks = [...(merged.get(key)?.ranks ?? []), ...share.ranks].sort((a, b) => a - b);
    merged.set(key, { ...share, ranks });
  }
  return [...merged.values()];
}

function picture(title, shape, dims, shares, chosen) {
  const spans = (selection, side) => selection[dims[side]] ?? [[0, 1]];
  const length = (side) => shape[dims[side]] ?? 1;
  const extent = (side) =>
    shares.flatMap(({ selection }) => spans(selection, side))
      .reduce((most, [, end]) => Math.max(most, end), Math.max(length(side), 1));
  const [rowScale, columnScale] = [HEIGHT / extent(0), WIDTH / extent(1)];
  const box = ([top, bottom], [left, right]) => ({
    x: LEFT + left * columnScale, width: (right - left) * columnScale,
    y: TOP + top * rowScale, height: (bottom - top) * rowScale,
  });
  const boxes = (selection) =>
    spans(selection, 0).flatMap((rows) => spans(selection, 1).map((columns) => box(rows, columns)));

  const drawShare = ({ selection, ranks }) => boxes(selection).map((place) => {
    const label = rankText(ranks);
    const fits = place.height >= 11 && place.width >= 6.5 * label.length;
    const centre = { x: place.x + place.width / 2, y: place.y + place.height / 2 };
    const tip = svg("title", {}, `rank ${label}: ${sliceText(selection)}`);
    return [
      svg("rect", { ...place, class: `r${ranks[0] % COLOURS}` }, tip),
      fits && svg("text", centre, label),
    ];
  });
  const padding = [box([length(0), extent(0)], [0, extent(1)]), box([0, length(0)], [length(1), extent(1)])]
    .filter((place) => place.width > 0 && place.height > 0)
    .map((place) => svg("rect", { ...place, class: "padding" }, svg("title", {}, "zero padding")));
  const axis = (side, attributes) =>
    dims[side] != null &&
    svg("text", { class: "axis", ...attributes }, `dimension ${dims[side]}: ${count(length(side))}`);

  const merged = mergeShares(shares, dims);
  const caption = `${title}: ${merged.length > 1 ? plural(merged.length, "slice") : "whole"}`;
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${LEFT + WIDTH + 2} ${TOP + HEIGHT + 2}`, role: "img", "aria-label": caption },
    svg("rect", box([0, extent(0)], [0, extent(1)])),
    merged.flatMap(drawShare).slice(0, MOST_BOXES),
    padding,
    chosen && boxes(chosen).map((place) => svg("rect", { ...place, class: "chosen" })),
    axis(0, { transform: `translate(10 ${TOP + HEIGHT / 2}) rotate(-90)` }),
    axis(1, { x: LEFT + WIDTH / 2, y: 8 }),
  );
  return h("figure", {}, h("figcaption", {}, caption), drawing);
}

async function planPart(path, name, params) {
  const plan = await request(`${path}/plan`, [...params, ["tensor", name]]);
  const part = plan.tensors.flatMap(({ parts }) => parts).find(({ source }) => source === name);
  return { part, ranks: plan.ranks };
}

async function targetShares(path, name, view) {
  const planOf = (rank) => planPart(path, name, [...view.params, ["rank", rank]]);
  const own = await planOf(view.rank);
  const first = view.rank - (view.rank % MOST_RANKS);
  const ranks = Array.from({ length: Math.min(own.ranks - first, MOST_RANKS) }, (_, i) => first + i);
  const plans = await Promise.all(ranks.map((rank) => (rank === view.rank ? own : planOf(rank))));
  const shares = plans.flatMap(({ part }, at) =>
    part ? [{ selection: part.selection, ranks: [ranks[at]] }] : []);
  const title = own.ranks > ranks.length ? `Served to ranks ${rankText(ranks)}` : "Served";
  return { title, shares, own: own.part };
}

function explain(view, own) {
  if (view.rank == null) return "The download below is not cut for any rank.";
  if (!own) return `Rank ${view.rank} does not hold this tensor.`;
  const sources = own.slices.filter(({ read }) => read).map(({ ranks }) => ranks[0]);
  const origin = sources.length ? `, read from saved rank ${rankText(sources.sort((a, b) => a - b))}` : "";
  return `Rank ${view.rank} (outlined) gets ${sliceText(own.selection)}${origin}.`;
}

export async function cutPictures(path, tensor, view) {
  const { name, shape } = tensor;
  const heading = h("h3", {}, h("code", {}, name), " ", quiet(`${tensor.dtype} [${shape.join(", ")}]`));
  const reading = [...view.params.filter(([key]) => key === "model" || key === "from"), ["replicas", "first"], ["format", "ckpt"]];
  const { part } = await planPart(path, name, reading).catch(() => planPart(path, name, reading.slice(0, -1)));
  if (!part || !shape.length) return [heading, h("p", {}, "This is never cut: a rank gets all of it.")];
  const whole = { title: "Served", shares: [{ selection: part.selection, ranks: [0] }] };
  const target = view.rank == null ? whole : await targetShares(path, name, view);
  const dims = chooseDimensions(shape, [...part.slices, ...target.shares]);
  return [
    heading,
    h(
      "div",
      { class: "pictures" },
      picture("Saved", shape, dims, part.slices, target.own?.selection),
      picture(target.title, shape, dims, target.shares, target.own?.selection),
    ),
    part.differs &&
      h("p", { class: "warning" }, "Ranks that should hold equal copies of this tensor differ."),
    h("p", { class: "quiet" }, explain(view, target.own)),
  ];
}
