import { entityLinks, html, load, remark, share, show, showFailure, showState, table } from "./elements.js";

const PATIENCE_SECONDS = 90;

function ranking({ target, type, error, ranked, flags, of_next }) {
  const heading = html("h2", {}, `${type}: ${target}${of_next ? ` of its next ${of_next}` : ""}`);
  if (error) return html("section", {}, heading, remark("The live model has not learned this target yet."));
  const rows = ranked.map(({ entities, score, name }) => [entityLinks(entities), share(score), name]);
  return html(
    "section",
    {},
    heading,
    rows.length ? table(["Entity", "Risk", "Reason"], rows, true) : remark("No such entity is held."),
    flags.includes("partial") ? remark("Among the most recently active only.") : "",
  );
}

showState("Asking…");
try {
  const answers = await load("api/riskiest", PATIENCE_SECONDS);
  const none = remark("A risk needs a target with two classes in the ontology, and labels for it.");
  show("targets", ...(answers.length ? answers.map(ranking) : [html("section", {}, none)]));
  showState("Answered");
} catch (error) {
  showFailure(error);
}
