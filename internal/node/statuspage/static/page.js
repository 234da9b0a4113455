// The script of the status page's home. It polls /live to plot the bookies' throughput and latency, and
// /cluster to refresh the summary.
"use strict";

const pollMs = 2000;
const shownMs = 120000;
const plotBox = { left: 46, right: 512, top: 8, bottom: 128 };

/** @typedef {{seconds: number, adds?: number}} Bucket */
/** @typedef {{added_bytes?: number, read_bytes?: number, repaired_bytes?: number, adds?: number, add_latencies: Bucket[]}} Activity */
/** @typedef {{unix_ms: number, bookies: Record<string, Activity>}} Sample */
/** @typedef {{at: number, throughput: number[], latency: number[]}} Point */

/**
 * Returns how much a counter has grown between two samples, summed over the bookies that are in both.
 * A counter that has fallen, because its bookie has restarted, adds nothing.
 * @param {Sample} before @param {Sample} after @param {(activity: Activity) => number | undefined} counter
 */
function growth(before, after, counter) {
  return Object.entries(after.bookies)
    .filter(([id]) => Object.hasOwn(before.bookies, id))
    .reduce((sum, [id, now]) => sum + Math.max(0, (counter(now) ?? 0) - (counter(before.bookies[id]) ?? 0)), 0);
}

/**
 * Returns a quantile (share, from 0 to 1) of the latency of the adds between two samples, or NaN if there
 * were none. It interpolates within a bucket of the histogram, as Prometheus does.
 * @param {Sample} before @param {Sample} after @param {number} share
 */
function latencyMs(before, after, share) {
  const rank = share * growth(before, after, (a) => a.adds);
  if (rank === 0) return NaN;
  let lower = { seconds: 0, adds: 0 };
  for (const [i, { seconds }] of Object.values(after.bookies)[0].add_latencies.entries()) {
    const adds = growth(before, after, (a) => a.add_latencies[i].adds);
    if (adds >= rank) return 1000 * (lower.seconds + ((seconds - lower.seconds) * (rank - lower.adds)) / (adds - lower.adds));
    lower = { seconds, adds };
  }
  return 1000 * lower.seconds;
}

/** @param {Sample} before @param {Sample} after @returns {Point} */
function pointBetween(before, after) {
  const perMiBPerSecond = ((after.unix_ms - before.unix_ms) / 1000) * 2 ** 20;
  return {
    at: after.unix_ms,
    throughput: ["added_bytes", "read_bytes", "repaired_bytes"].map((name) => growth(before, after, (a) => a[name]) / perMiBPerSecond),
    latency: [0.5, 0.99].map((share) => latencyMs(before, after, share)),
  };
}

/** @param {string} tag @param {Record<string, string | number>} attributes */
function shape(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.textContent = text;
  return element;
}

/** @param {"throughput" | "latency"} name @param {Point[]} points */
function plot(name, points) {
  const { left, right, top, bottom } = plotBox;
  const highest = Math.max(0.1, ...points.flatMap((point) => point[name]).filter(Number.isFinite));
  const decade = 10 ** Math.floor(Math.log10(highest));
  const ceiling = decade * [1, 2, 5, 10].find((step) => step * decade >= highest);
  const y = (/** @type {number} */ value) => bottom - ((bottom - top) * value) / ceiling;
  const x = (/** @type {number} */ at) => right - ((right - left) * (points.at(-1).at - at)) / shownMs;
  const axes = [0, ceiling / 2, ceiling].flatMap((value) => [
    shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, String(+value.toPrecision(3))),
  ]);
  const lines = (points[0]?.[name] ?? []).map((_, series) => {
    const has = (/** @type {Point | undefined} */ point) => Number.isFinite(point?.[name][series]);
    const steps = points.map((point, i) => (has(point) ? `${has(points[i - 1]) ? "L" : "M"}${x(point.at)} ${y(point[name][series])}h0` : ""));
    return shape("path", { class: `line${series}`, d: steps.join("") });
  });
  document.querySelector(`#${name} svg`).replaceChildren(
    ...axes, ...lines.reverse(),
    shape("text", { x: left, y: bottom + 17 }, "2 minutes ago"), shape("text", { x: right, y: bottom + 17, "text-anchor": "end" }, "now"),
  );
}

/** @param {string} path */
async function get(path) {
  // Build the URL from origin and pathname: the page's own URL may contain a password, which fetch refuses.
  const response = await fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(30000) });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** Calls step every pollMs, except while the page is hidden. @param {() => Promise<void>} step */
async function repeat(step) {
  for (;;) {
    if (!document.hidden) await step().catch(console.warn);
    await new Promise((resume) => setTimeout(resume, pollMs));
  }
}

/** @type {Point[]} */
let points = [];
/** @type {Sample | undefined} */
let latest;
plot("throughput", points);
plot("latency", points);

repeat(async () => {
  /** @type {Sample} */
  const sample = await (await get("live")).json();
  if (latest && sample.unix_ms > latest.unix_ms) {
    points = [...points, pointBetween(latest, sample)].filter((point) => sample.unix_ms - point.at <= shownMs);
    plot("throughput", points);
    plot("latency", points);
  }
  latest = sample;
});

repeat(async () => {
  const html = await get("cluster").then((response) => response.text(), () => null);
  document.getElementById("offline").hidden = html !== null;
  // innerHTML is safe here: the server has escaped the content, and the Content-Security-Policy forbids inline scripts.
  if (html !== null) document.getElementById("cluster").innerHTML = html;
});
