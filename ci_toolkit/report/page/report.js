"use strict";
// Text from tests and logs reaches the page through textContent only, never as markup.

const PAGE_OF_TESTS = 200;
const root = document.documentElement;
const byId = (id) => document.getElementById(id);
const chosen = (id) => byId(id)?.value ?? "";
const number = (value) => value.toLocaleString("en");

const cards = [...document.querySelectorAll(".card")];
const tests = JSON.parse(byId("test-data").textContent).map(
  ([id, outcome, seconds, message, findings]) => ({
    id, outcome, seconds, message, findings,
    search: `${id} ${message} ${findings.join(" ")}`.toLowerCase(),
  }),
);
let matchingTests = [];

function holdsSearch() {
  const words = chosen("search").toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.includes(word));
}

function filterCards() {
  const holds = holdsSearch();
  const filters = ["status", "kind", "owner"].filter(chosen).map((name) => [name, chosen(name)]);
  for (const card of cards) {
    const fits = filters.every(([name, value]) => card.dataset[name] === value);
    card.hidden = !(fits && holds(card.dataset.search));
  }
  for (const group of document.querySelectorAll(".group")) {
    group.hidden = !group.querySelector(".card:not([hidden])");
    if (filters.length || chosen("search")) group.open = true;
  }
  const findings = cards.filter((card) => card.dataset.status);
  if (findings.length) {
    const shown = findings.filter((card) => !card.hidden).length;
    byId("findings-shown").textContent = `${number(shown)} of ${number(findings.length)} findings`;
  }
}

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function showMoreTests() {
  const body = byId("test-rows");
  for (const test of matchingTests.slice(body.rows.length, body.rows.length + PAGE_OF_TESTS)) {
    const row = add(body, "tr");
    add(row, "td", test.id);
    const result = add(row, "td");
    add(result, "span", test.outcome, `badge ${test.outcome}`);
    result.append(` ${test.message}`);
    for (const id of test.findings) add(result, "a", id).href = `#${id}`;
    add(row, "td", `${test.seconds.toFixed(2)} s`, "seconds");
  }
  byId("more-tests").hidden = body.rows.length >= matchingTests.length;
}

function filterTests() {
  const holds = holdsSearch();
  const outcome = chosen("outcome");
  matchingTests = tests.filter((test) => (!outcome || test.outcome === outcome) && holds(test.search));
  byId("tests-shown").textContent = `${number(matchingTests.length)} of ${number(tests.length)} tests`;
  byId("test-rows").replaceChildren();
  showMoreTests();
}

function openLinkedFinding() {
  const card = cards.find((one) => one.id && `#${one.id}` === location.hash);
  if (!card) return;
  for (const element of [card, card.parentElement]) Object.assign(element, { hidden: false, open: true });
  card.scrollIntoView();
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
}

for (const outcome of [...new Set(tests.map((test) => test.outcome))].sort()) {
  add(byId("outcome"), "option", outcome);
}
for (const id of ["search", "status", "kind", "owner"]) byId(id)?.addEventListener("input", filterCards);
for (const id of ["search", "outcome"]) byId(id).addEventListener("input", filterTests);
byId("more-tests").addEventListener("click", showMoreTests);
byId("theme").addEventListener("click", switchTheme);
addEventListener("hashchange", openLinkedFinding);

root.classList.add("with-script");
filterCards();
filterTests();
openLinkedFinding();
