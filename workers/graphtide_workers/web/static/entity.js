import {
  count, duration, entityAddress, entityLinks, entityName, html, load, remark, share, show, showState, svg, table,
} from "./elements.js";

const LABEL_LENGTH = 20;
const parameters = new URLSearchParams(location.search);
const entity = [parameters.get("type") || "node", parameters.get("id") ?? ""];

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

function belief({ ranked, value, causes }) {
  const classes = ranked.map(({ name, score }) => [name, share(score)]);
  const moves = causes.map(({ name, entities, score }) => [name, entityLinks(entities), score.toPrecision(2)]);
  return [
    classes.length ? table(["Class", "Probability"], classes) : html("p", {}, value?.toPrecision(4) ?? "–"),
    moves.length ? table(["What moved it most", "With", "Effect"], moves) : "",
  ];
}

document.title = `${entityName(entity)} · graphtide`;
show("name", entityName(entity));
showState("Asking…");
try {
  const answers = await load(`api/entity${location.search}`);
  const views = { neighbours, next_partners: nextPartners, next_time: nextTime, belief };
  for (const [question, view] of Object.entries(views)) {
    const answer = answers[question];
    show(question, ...(answer.error ? [remark(answer.error)] : view(answer, answers)));
  }
  const isUnknown = answers.next_time.flags?.includes("unknown_entity");
  showState(isUnknown ? "Unknown entity: these answers are the priors. Check its type." : "Answered", isUnknown);
} catch (error) {
  showState(error.message, true);
}
