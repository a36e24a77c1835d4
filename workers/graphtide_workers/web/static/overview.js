import {
  count, duration, figure, load, remark, share, show, showState, svg, table, tableRow,
} from "./elements.js";
import { ALERT_HEADINGS, CASE_HEADINGS, alertCells, caseCells } from "./tables.js";

const MEASURES = {
  partner_listed: "Next partner was in the top five",
  partner_first: "Next partner was the first listed",
  partner_repeated: "Baseline: same partner as last time",
  wait_covered: "Wait fell inside its 80% interval",
};
const SAMPLES = 120;
const PATIENCE_SECONDS = 4;
const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);

function figures({ shards, input_lag, dead_letters }) {
  return [
    ["events per second", sum(shards.map((shard) => shard.rate))],
    ["events since this worker started", sum(shards.map((shard) => shard.events))],
    ["waiting in Kafka", input_lag == null ? null : input_lag + sum(shards.map((shard) => shard.lag))],
    ["entities held here", sum(shards.map((shard) => shard.sizes?.entities))],
    ["dead letters in Kafka", dead_letters],
  ].map(([name, value]) => figure(count(value), name));
}

function throughput(shards) {
  const [left, right, top, bottom] = [52, 570, 10, 140];
  const length = Math.max(1, ...shards.map((shard) => shard.rates?.length ?? 0));
  const rates = Array.from({ length }, (_, age) => sum(shards.map((shard) => shard.rates?.at(-1 - age))));
  const peak = Math.max(10, ...rates);
  const span = Math.min(SAMPLES, Math.max(30, length));
  const x = (age) => right - ((right - left) * age) / span;
  const y = (rate) => bottom - ((bottom - top) * rate) / peak;
  const points = [[right, bottom], ...rates.map((rate, age) => [x(age), y(rate)]), [x(length - 1), bottom]];
  return svg(
    "svg",
    { viewBox: "0 0 580 160", role: "img", "aria-label": "Events per second" },
    ...[0, peak / 2, peak].flatMap((rate) => [
      svg("line", { class: "rule", x1: left, x2: right, y1: y(rate), y2: y(rate) }),
      svg("text", { x: left - 6, y: y(rate) + 4, "text-anchor": "end" }, count(rate)),
    ]),
    svg("polygon", { class: "area", points: points.join(" ") }),
    svg("text", { x: left, y: 156 }, `${span} s ago`),
    svg("text", { x: right, y: 156, "text-anchor": "end" }, "now"),
  );
}

function accuracy(shares, forecasts) {
  const rows = Object.entries(MEASURES)
    .filter(([key]) => key in shares)
    .map(([key, name]) => [name, share(shares[key]), count(forecasts[key])]);
  return rows.length ? table(["The latest forecasts", "Share", "Of"], rows) : remark("No forecast has met its outcome yet.");
}

function shardTable(shards) {
  const rows = shards.map((shard) => [
    shard.number,
    shard.state ?? "on another worker",
    count(shard.rate),
    count(shard.lag),
    count(shard.sizes?.entities),
    shard.sizes?.bytes == null ? "–" : `${(shard.sizes.bytes / 1e6).toFixed(1)} MB`,
    duration(shard.snapshot_age),
    shard.model ?? "–",
  ]);
  return table(["Shard", "State", "Events/s", "Lag (rows)", "Entities", "Memory", "Snapshot age", "Model"], rows);
}

// A row that is replaced or moved loses a click or the focus. So only cells that differ are replaced,
// and the row with the focus is neither moved nor removed.
function liveTable(id, headings, cellsOf, keyOf, whenEmpty) {
  const element = table(headings, []);
  const rows = new Map();
  return (items) => {
    const wanted = new Map(items.map((item) => [keyOf(item), item]));
    for (const [key, row] of rows) {
      if (wanted.has(key) || row.contains(document.activeElement)) continue;
      row.remove();
      rows.delete(key);
    }
    let previous = element.firstChild;
    for (const [key, item] of wanted) {
      const fresh = tableRow(headings, cellsOf(item));
      const row = rows.get(key) ?? fresh;
      [...fresh.cells].forEach((cell, place) => cell.isEqualNode(row.cells[place]) || row.cells[place].replaceWith(cell));
      if (previous.nextSibling !== row && !row.contains(document.activeElement)) previous.after(row);
      rows.set(key, row);
      previous = row;
    }
    if (!rows.size) show(id, remark(whenEmpty));
    else if (!element.isConnected) show(id, element);
  };
}

const showCases = liveTable("cases", CASE_HEADINGS, caseCells, (each) => each.case_id, "No case is open.");
const showAlerts = liveTable("alerts", ALERT_HEADINGS, alertCells, (each) => each.time + each.event_id, "None is kept.");

async function refreshCases() {
  try {
    const { cases, totals, alerts, is_on } = await load("api/latest", PATIENCE_SECONDS);
    showCases(cases);
    showAlerts(alerts);
    show("all", is_on ? `All cases (${count(totals.open)} open)` : "Alerts and cases are turned off: cases.per_day is 0.");
  } catch {
    show("all", "These cases and the alerts may be out of date: they could not be read just now.");
  }
  setTimeout(refreshCases, 2000);
}

let currentAt;

function markAsOld(cause) {
  const age = currentAt ? ` The figures are from ${duration((Date.now() - currentAt) / 1000)} ago.` : "";
  showState(cause + age, true);
  document.body.classList.add("old");
}

async function refresh() {
  try {
    const now = await load("api/overview", PATIENCE_SECONDS);
    if (now.is_cut_off) {
      markAsOld("The worker is cut off from Kafka or the database.");
    } else {
      currentAt = Date.now();
      document.body.classList.remove("old");
      showState(now.problems.length ? `Not ready: ${now.problems.join(", ")}` : "Ready", now.problems.length > 0);
    }
    show("figures", ...figures(now));
    show("throughput", throughput(now.shards));
    show("accuracy", accuracy(now.accuracy, now.forecasts));
    show("shards", shardTable(now.shards));
  } catch {
    markAsOld("The worker does not answer.");
  }
  setTimeout(refresh, 1000);
}

refresh();
refreshCases();
