import { count, html, load, remark, show, showFailure, table } from "./elements.js";
import { CASE_HEADINGS, caseCells } from "./tables.js";

const PATIENCE_SECONDS = 30;
const MEANINGS = { open: "open", attack: "judged attacks", benign: "judged benign", displaced: "displaced from the budget" };
const parameters = new URLSearchParams(location.search);
const address = (changes) => `cases?${new URLSearchParams({ ...Object.fromEntries(parameters), ...changes })}`;

function totalLinks(totals) {
  return Object.entries(totals).map(([state, total]) =>
    html("a", { class: "figure", href: address({ state, page: 1 }) }, html("strong", {}, count(total)), remark(MEANINGS[state])));
}

function pager({ cases, totals, page_size }) {
  const state = parameters.get("state");
  const total = state ? totals[state] : totals.open + totals.attack + totals.benign;
  const page = Number(parameters.get("page") || 1);
  const skipped = (page - 1) * page_size;
  return [
    page > 1 ? html("a", { href: address({ page: page - 1 }) }, "Previous") : "",
    remark(cases.length ? `${count(skipped + 1)} to ${count(skipped + cases.length)} of ${count(total)}` : "No case fits."),
    skipped + page_size < total ? html("a", { href: address({ page: page + 1 }) }, "Next") : "",
  ];
}

for (const field of document.querySelectorAll("#filters [name]")) field.value = parameters.get(field.name) ?? "";
try {
  const listing = await load(`api/cases${location.search}`, PATIENCE_SECONDS);
  show("totals", ...totalLinks(listing.totals));
  show("cases", listing.cases.length ? table(CASE_HEADINGS, listing.cases.map(caseCells)) : "");
  show("pages", ...pager(listing));
} catch (error) {
  showFailure(error);
}
