import { count, duration, entityLinks, html, load, remark, share, show, showState, svg, table } from "./elements.js";

const MEASURES = {
  partner_listed: "Next partner was in the top five",
  partner_first: "Next partner was the first listed",
  partner_repeated: "Baseline: same partner as last time",
  wait_covered: "Wait fell inside its 80% interval",
};
const SAMPLES = 120;
const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);

function figures({ shards, input_lag, dead_letters }) {
  return [
    ["events per second", sum(shards.map((shard) => shard.rate))],
    ["events applied here", sum(shards.map((shard) => shard.events))],
    ["waiting in Kafka", input_lag == null ? null : input_lag + sum(shards.map((shard) => shard.lag))],
    ["entities held here", sum(shards.map((shard) => shard.sizes?.entities))],
    ["dead letters here", dead_letters],
  ].map(([name, value]) => html("div", { class: "figure" }, html("strong", {}, count(value)), remark(name)));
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

function accuracy(shares) {
  const rows = Object.entries(MEASURES).flatMap(([key, name]) => (key in shares ? [[name, share(shares[key])]] : []));
  return rows.length ? table(["Of the last 10,000 forecasts", ""], rows) : remark("No forecast has met its outcome yet.");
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

function alertTable(alerts) {
  const rows = alerts.map((alert) => [
    html("time", {}, new Date(alert.time / 1000).toISOString().slice(0, 19).replace("T", " ")),
    alert.kind === "interaction" && alert.relation ? alert.relation : `${alert.kind} ${alert.relation}`,
    [
      ...entityLinks(alert.entities.map(({ type, id }) => [type, id])),
      alert.more_entities ? ` and ${alert.more_entities} more` : "",
    ],
    alert.anomaly.toFixed(5),
    alert.reasons.join("; "),
  ]);
  if (!rows.length) return remark("No event has had an anomaly score of 0.999 or more.");
  return table(["Time (UTC)", "Event", "Entities", "Anomaly", "Reasons"], rows);
}

let alertsShown;

async function refresh() {
  try {
    const now = await load("api/overview");
    showState(now.problems.length ? `Not ready: ${now.problems.join(", ")}` : "Ready", now.problems.length > 0);
    show("figures", ...figures(now));
    show("throughput", throughput(now.shards));
    show("accuracy", accuracy(now.accuracy));
    show("shards", shardTable(now.shards));
    // Links that are replaced lose a click or the focus, so they stay while unchanged.
    if (alertsShown !== JSON.stringify(now.alerts)) show("alerts", alertTable(now.alerts));
    alertsShown = JSON.stringify(now.alerts);
  } catch (error) {
    showState(`The worker does not answer: ${error.message}`, true);
  }
  setTimeout(refresh, 1000);
}

refresh();
