import {
  count, duration, entityAddress, entityLinks, entityName, html, load, remark, reveal, share, show, showFailure,
  showState, svg, table,
} from "./elements.js";
import { CASE_HEADINGS, caseCells, showEvents } from "./tables.js";

const CASES_SHOWN = 5;
const LABEL_LENGTH = 20;
const PATIENCE_SECONDS = 90;
const parameters = new URLSearchParams(location.search);

function spoke({ other, style, width, hint }, angle) {
  const [x, y] = [Math.cos(angle), Math.sin(angle)];
  const [radius, name] = [150, entityName(other)];
  const label = name.length > LABEL_LENGTH ? `${name.slice(0, LABEL_LENGTH - 1)}…` : name;
  const anchor = Math.abs(x) < 0.1 ? "middle" : x > 0 ? "start" : "end";
  const lift = anchor === "middle" ? 24 : 12;
  return svg(
    "a",
    { href: entityAddress(other) },
    svg("title", {}, `${name}: ${hint}`),
    svg("line", { class: style, x2: radius * x, y2: radius * y, "stroke-width": width }),
    svg("circle", { class: style, cx: radius * x, cy: radius * y, r: 6 }),
    svg("text", { x: (radius + lift) * x, y: (radius + lift) * y + 4, "text-anchor": anchor }, label),
  );
}

function neighbours({ ranked }, answers) {
  const met = new Set(ranked.map((each) => JSON.stringify(each.entities[0])));
  const expected = (answers.next_partners.ranked ?? []).filter((each) => !met.has(JSON.stringify(each.entities[0])));
  const spokes = [
    ...ranked.map(({ entities, score }) => (
      { other: entities[0], style: "met", width: 1 + Math.log1p(score), hint: `${count(score)} events` }
    )),
    ...expected.map(({ entities }) => ({ other: entities[0], style: "expected", width: 1, hint: "a likely partner" })),
  ];
  if (!spokes.length) return [remark("It has met no one.")];
  return [
    svg(
      "svg",
      { viewBox: "-290 -195 580 390" },
      ...spokes.map((each, place) => spoke(each, 2 * Math.PI * (place / spokes.length - 0.25))),
      svg("circle", { class: "centre", r: 11 }),
    ),
    remark("Solid: its latest counterparts, thicker with more events. Dashed: other likely partners."),
  ];
}

function nextPartners({ ranked }) {
  const rows = ranked.map(({ entities, score }) => [entityLinks(entities), share(score)]);
  return [rows.length ? table(["Partner", "Probability"], rows) : remark("No candidates.")];
}

function nextTime({ wait }) {
  const range = `${duration(wait.low)} to ${duration(wait.high)}`;
  return [table(["Median wait", "80% interval", "Mean"], [[duration(wait.median), range, duration(wait.expected)]])];
}

function belief([target, { error, ranked, value, causes, attributes, of_next }]) {
  const heading = html("h3", {}, of_next ? `${target} of its next ${of_next}` : target);
  if (error) return [heading, remark("The live model has not learned this target yet.")];
  const believed = ranked[0]?.name ?? target;
  const effect = (score) => {
    const size = ranked.length ? `${(100 * Math.abs(score)).toPrecision(2)} points` : Math.abs(score).toPrecision(2);
    return `${score > 0 ? "raises" : "lowers"} ${believed} by ${size}`;
  };
  const label = Object.hasOwn(attributes, target)
    ? ["Its own label: ", html("strong", {}, `${attributes[target]}`)]
    : ["It has no label."];
  const classes = ranked.map(({ name, score }) => [name, share(score)]);
  const moves = causes.map(({ name, entities, score }) => [name, entityLinks(entities), effect(score)]);
  return [
    heading,
    of_next ? "" : html("p", { class: "label" }, ...label),
    classes.length ? table(["Class", "Probability"], classes) : html("p", {}, value?.toPrecision(4) ?? "–"),
    moves.length ? table(["Cause", "With", "Effect"], moves, true) : "",
  ];
}

function parties(entities) {
  const text = "It is transient: it took part in one event";
  return entities.length ? html("p", {}, `${text}, with `, ...entityLinks(entities), ".") : remark(`${text}.`);
}

function showName(name) {
  document.title = `${name} · graphtide`;
  show("name", name);
}

function showEntity(page) {
  showName(entityName(page.matches[0]));
  const views = { neighbours, next_partners: nextPartners, next_time: nextTime };
  for (const [question, view] of Object.entries(views)) {
    const answer = page[question];
    if (answer) reveal(question, ...(answer.error ? [remark(answer.error)] : view(answer, page)));
  }
  if (page.parties) reveal("parties", parties(page.parties));
  const beliefs = Object.entries(page.beliefs).flatMap(belief);
  reveal("belief", ...(beliefs.length ? beliefs : [remark("The ontology has no target for this type.")]));
}

async function showCases([type, entity]) {
  const query = new URLSearchParams({ type, entity });
  const { cases } = await load(`api/cases?${query}`, PATIENCE_SECONDS);
  reveal(
    "cases",
    cases.length ? table(CASE_HEADINGS, cases.slice(0, CASES_SHOWN).map(caseCells)) : remark("It is in no case."),
    cases.length > CASES_SHOWN ? html("a", { href: `cases?${query}` }, "All its cases") : "",
  );
}

showName(entityName([parameters.get("type") || "node", parameters.get("id") ?? ""]));
showState("Asking…");
try {
  const page = await load(`api/entity${location.search}`, PATIENCE_SECONDS);
  if (page.matches.length === 1) {
    showEntity(page);
    showState("Answered");
    const [type, id] = page.matches[0];
    await Promise.all([showCases([type, id]), showEvents(`api/entity/events?${new URLSearchParams({ type, id })}`, true)]);
  } else if (page.matches.length) {
    reveal("matches", html("p", {}, "Several entities have this id: ", ...entityLinks(page.matches), "."));
    showState("Choose one");
  } else {
    reveal("matches", remark("No such entity is held. It has had no event, or it was forgotten or erased."));
    showState("Not found", true);
  }
} catch (error) {
  showFailure(error);
}
