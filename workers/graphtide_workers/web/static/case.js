import {
  count, duration, entityLinks, entityName, figure, load, remark, reveal, show, showFailure, showState, table, utc,
} from "./elements.js";
import { ALERT_HEADINGS, alertCells, pair, showEvents } from "./tables.js";

const PATIENCE_SECONDS = 30;
const id = new URLSearchParams(location.search).get("id") ?? "";
const query = new URLSearchParams({ id });
const buttons = document.querySelectorAll(".buttons button");

function verdictText({ verdict, alert_count, judged_count, displaced }) {
  if (!verdict) {
    const place = displaced ? "A more severe case has taken its place in the day's budget. " : "";
    return `${place}None yet. A verdict is sent for each alert below, and teaches the anomaly score.`;
  }
  const since = alert_count - judged_count;
  return `Judged: ${verdict}.${since ? ` Alerts since then: ${count(since)}, so it is open again.` : ""}`;
}

async function showCase() {
  const found = await load(`api/case?${query}`, PATIENCE_SECONDS);
  document.title = `Case of ${entityName(pair(found.entity))} · graphtide`;
  show("name", "Case of ", ...entityLinks([pair(found.entity)]));
  show(
    "figures",
    figure(found.severity.toFixed(1), "severity"),
    figure(count(found.alert_count), "alerts"),
    figure(duration((new Date(found.last) - new Date(found.first)) / 1000), `from ${utc(found.first).slice(0, 16)} UTC`),
    figure(found.state, found.case_id),
  );
  reveal("verdict", verdictText(found));
  buttons[2].hidden = !found.verdict;
  const kept = `It keeps ${found.alerts.length} of its alerts: the first, and those that raised its severity.`;
  reveal("alerts", found.alerts.length < found.alert_count ? remark(kept) : "", table(ALERT_HEADINGS, found.alerts.map(alertCells)));
  return found;
}

async function judge(verdict) {
  showState("Sending the verdict…");
  try {
    await load("api/verdict", PATIENCE_SECONDS, { case: id, verdict });
    await showCase();
    showState(verdict ? "The verdict was sent." : "The verdict was withdrawn.");
  } catch (error) {
    showFailure(error);
  }
}

for (const button of buttons) button.addEventListener("click", () => judge(button.value || null));
try {
  const { alerts } = await showCase();
  await showEvents(`api/case/events?${query}`, false, new Set(alerts.map((alert) => alert.event_id)));
} catch (error) {
  show("name", error.message);
  showFailure(error);
}
