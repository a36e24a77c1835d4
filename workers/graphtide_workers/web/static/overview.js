import {
  count, duration, entityLinks, html, load, remark, share, show, showState, svg, table, tableRow,
} from "./elements.js";

const MEASURES = {
  partner_listed: "Next partner was in the top five",
  partner_first: "Next partner was the first listed",
  partner_repeated: "Baseline: same partner as last time",
  wait_covered: "Wait fell inside its 80% interval",
};
const ALERT_HEADINGS = ["Time (UTC)", "Event", "Entities", "Anomaly", "Reasons"];
const SAMPLES = 120;
const PATIENCE_SECONDS = 4;
const utc = (milliseconds) => new Date(milliseconds).toISOString().slice(0, 19).replace("T", " ");
const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);

function figures({ shards, input_lag, dead_letters }) {
  return [
    ["events per second", sum(shards.map((shard) => shard.rate))],
    ["events since this worker started", sum(shards.map((shard) => shard.events))],
    ["waiting in Kafka", input_lag == null ? null : input_lag + sum(shards.map((shard) => shard.lag))],
    ["entities held here", sum(shards.map((shard) => shard.sizes?.entities))],
    ["dead letters in Kafka", dead_letters],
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

function alertRow(alert) {
  return tableRow(ALERT_HEADINGS, [
    html("time", {}, utc(alert.time / 1000)),
    alert.kind === "interaction" && alert.relation ? alert.relation : `${alert.kind} ${alert.relation}`,
    [
      ...entityLinks(alert.entities.map(({ type, id }) => [type, id])),
      alert.more_entities ? ` and ${alert.more_entities} more` : "",
    ],
    alert.anomaly.toFixed(5),
    alert.reasons.join("; "),
  ]);
}

const alertTable = table(ALERT_HEADINGS, []);
const alertRows = new Map();

// A row that is replaced or moved loses a click or the focus. So new ones are put in front, and the others stay.
function showAlerts(alerts, started) {
  const wanted = new Map(alerts.map((alert) => [JSON.stringify(alert), alert]));
  for (const [key, row] of alertRows) {
    if (wanted.has(key) || row.contains(document.activeElement)) continue;
    row.remove();
    alertRows.delete(key);
  }
  for (const [key, alert] of [...wanted].reverse()) {
    if (alertRows.has(key)) continue;
    alertRows.set(key, alertRow(alert));
    alertTable.firstChild.after(alertRows.get(key));
  }
  if (!alertRows.size) {
    show("alerts", remark(
      `None to show from this worker, which started at ${utc(1000 * started)} UTC. ` +
      "`graphtide subscribe` has the earlier predictions.",
    ));
  } else if (!alertTable.isConnected) show("alerts", alertTable);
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
    showAlerts(now.alerts, now.started);
  } catch {
    markAsOld("The worker does not answer.");
  }
  setTimeout(refresh, 1000);
}

refresh();
