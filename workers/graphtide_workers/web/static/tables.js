// The tables of cases and of events, which several pages share.
import { count, entityLinks, html, load, remark, reveal, table, utc } from "./elements.js";

const ENTITIES_SHOWN = 6;
const SEARCH_SECONDS = 60;

export const CASE_HEADINGS = ["Case", "Severity", "About", "Alerts", "First (UTC)", "State", "Why"];
export const EVENT_HEADINGS = ["Time (UTC)", "Event", "Entities", "Attributes"];
export const ALERT_HEADINGS = [...EVENT_HEADINGS, "Score", "Reasons"];

export const pair = ({ type, id }) => [type, id];
const roundedDown = (score, digits) => (Math.floor(score * 10 ** digits) / 10 ** digits).toFixed(digits);
const reasons = (alert) => alert.reasons.map((reason) => html("div", {}, reason));

export function caseCells(each) {
  return [
    html("a", { class: "whole", href: `case?id=${each.case_id}` }, each.case_id),
    html("strong", {}, each.severity.toFixed(1)),
    entityLinks([pair(each.entity)]),
    count(each.alert_count),
    html("time", {}, utc(each.first).slice(0, 16)),
    html("span", { class: `state ${each.state}` }, each.state),
    each.strongest.reasons[0] ?? "–",
  ];
}

function attributeText(value) {
  if (Array.isArray(value)) return `[${value.slice(0, 4).map(attributeText).join(", ")}${value.length > 4 ? ", …" : ""}]`;
  return typeof value === "number" && !Number.isInteger(value) ? `${Number(value.toPrecision(7))}` : `${value}`;
}

function eventCells({ time, event_id, kind, relation, entities, attributes }) {
  const shown = entities.slice(0, ENTITIES_SHOWN);
  const named = Object.entries(attributes).map(([name, value]) => `${name} = ${attributeText(value)}`);
  return [
    html("time", { title: event_id }, utc(time)),
    kind === "interaction" && relation ? relation : `${kind} ${relation}`,
    [...entityLinks(shown.map(pair), shown.map(({ role }) => role)), entities.length > shown.length ? " and more" : ""],
    html("span", { class: "text" }, named.join(", ") || "–"),
  ];
}

export function alertCells(alert) {
  const scores = [`anomaly ${roundedDown(alert.anomaly, 5)}`];
  if (alert.risk != null) scores.push(`risk ${roundedDown(alert.risk, 3)}`);
  return [...eventCells(alert), scores.map((score) => html("div", { class: "whole" }, score)), reasons(alert)];
}

// Searches Kafka, which takes a few seconds. `marked` are the ids of the events to highlight.
export async function showEvents(address, isNewestFirst, marked = new Set()) {
  reveal("events", remark("Searching…"));
  try {
    const { events, is_partial } = await load(address, SEARCH_SECONDS);
    if (isNewestFirst) events.reverse();
    const found = table(EVENT_HEADINGS, events.map(eventCells));
    events.forEach((event, place) => found.rows[place + 1].classList.toggle("marked", marked.has(event.event_id)));
    reveal(
      "events",
      events.length ? found : remark("None was found. Kafka keeps them for a week, or until a reshard."),
      found.querySelector(".marked") ? remark("The highlighted events are among the alerts above.") : "",
      is_partial ? remark("The search was cut short on this busy stream, so there may be more.") : "",
    );
  } catch (error) {
    reveal("events", remark(error.message));
  }
}
