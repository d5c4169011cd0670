// Figures over a run's versions, in panels that share one cursor. A line is one path, so the
// number of elements does not grow with the run.

import { figure, h, put, quiet, svg } from "./dom.js";

const REACH = 5; // Pixels within which the pointer snaps to a peak.
const MOST_DOTS = 120;
const MOST_DIGITS = 9;

/** Maps values onto 0..1, by their logarithm if they span more than a linear axis can show. */
function scaleOf(values) {
  const known = values.filter((value) => value != null);
  const [low, high] = [Math.min, Math.max].map((pick) => known.reduce((a, b) => pick(a, b), known[0]));
  const logarithmic = low > 0 && high / low > 1000;
  const bend = logarithmic ? Math.log : (value) => value / 2; // Halves keep a difference finite.
  const place = (value) => (low === high ? 0.5 : (bend(value) - bend(low)) / (bend(high) - bend(low)));
  return { low, high, logarithmic, place, known: known.length };
}

/** A weight norm may move only in its sixth digit, so the ends get as many as tell them apart. */
function tickTexts({ low, high }) {
  let digits = 4;
  while (digits < MOST_DIGITS && low !== high && figure(low, digits) === figure(high, digits)) digits++;
  return [...new Set([figure(high, digits), figure(low, digits)])];
}

/** `series` is a list of {title, value: version => number or null, note: text, absent: text}. */
export function chart(versions, series, { describe, onChoose }) {
  const last = versions.length - 1;
  const readout = h("p", { class: "readout", role: "status" });
  const [cursors, choices] = [[], []];
  let current = last;

  const upright = (at) => `M${at + 0.5} 0V100`;
  const flawed = versions.map(({ nan }, at) => (nan ? upright(at) : "")).join("");

  function point(at) {
    current = Math.min(Math.max(at, 0), last);
    for (const cursor of cursors) cursor.setAttribute("d", upright(current));
    panels.setAttribute("aria-valuenow", current + 1);
    panels.setAttribute("aria-valuetext", versions[current].name);
    put(readout, describe(versions[current]));
  }

  function choose(at) {
    point(at);
    for (const choice of choices) choice.setAttribute("d", `M${current} 0h1V100h-1z`);
    onChoose(versions[current]);
  }

  /** Where versions lie closer than pixels, the one near the pointer that stands out is meant. */
  function meant(event, values) {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    const under = Math.min(Math.max(Math.floor(((event.clientX - left) / width) * versions.length), 0), last);
    const reach = Math.floor((REACH / width) * versions.length);
    let best = under;
    for (let at = Math.max(under - reach, 0); at <= Math.min(under + reach, last); at++) {
      if (versions[at].nan && !versions[at - 1]?.nan) return at;
      if ((values[at] ?? -Infinity) > (values[best] ?? -Infinity)) best = at;
    }
    return best;
  }

  function panel({ title, value, note, absent }) {
    const values = versions.map(value);
    const scale = scaleOf(values);
    const points = values.flatMap((v, at) => (v == null ? [] : `${at + 0.5} ${(92 - 84 * scale.place(v)).toFixed(2)}`));
    const [cursor, choice] = [svg("path", { class: "cursor" }), svg("path", { class: "choice" })];
    cursors.push(cursor);
    choices.push(choice);
    const drawing = svg(
      "svg",
      {
        viewBox: `0 0 ${versions.length} 100`, preserveAspectRatio: "none",
        onpointermove: (event) => point(meant(event, values)),
        onclick: (event) => choose(meant(event, values)),
      },
      choice,
      svg("path", { class: "nan", d: flawed }),
      cursor,
      scale.known > 0 && svg("path", { class: "line", d: `M${points.join("L")}` }),
      scale.known <= MOST_DOTS && svg("path", { class: "dots", d: points.map((place) => `M${place}h0`).join("") }),
    );
    const ticks = scale.known > 0 && tickTexts(scale).map((text) => h("span", {}, text));
    const notes = scale.known ? [scale.logarithmic && "logarithmic", note] : [absent];
    return h(
      "figure",
      {},
      h("figcaption", {}, title, notes.map((text) => text && quiet(` · ${text}`))),
      h("div", { class: "ticks" }, ticks),
      drawing,
    );
  }

  function onkeydown(event) {
    const jump = Math.ceil(versions.length / 20);
    const moves = { ArrowLeft: -1, ArrowRight: 1, PageUp: -jump, PageDown: jump, Home: -last, End: last };
    if (event.key === "Enter") choose(current);
    else if (Object.hasOwn(moves, event.key)) point(current + moves[event.key]);
    else return;
    event.preventDefault();
  }

  const panels = h(
    "div",
    {
      class: "chart", tabindex: 0, role: "slider", "aria-label": "Version",
      "aria-valuemin": 1, "aria-valuemax": versions.length, onkeydown,
    },
    series.map(panel),
    h(
      "div",
      { class: "ends" },
      h("span", {}, versions[0].name),
      flawed && h("span", { class: "nan" }, "┃ has NaNs"),
      h("span", {}, last > 0 && versions[last].name),
    ),
  );
  point(last);
  return [readout, panels];
}
