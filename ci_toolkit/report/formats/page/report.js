"use strict";
// Text from tests and logs reaches the page through textContent only, never as markup.
// The address holds the state: `#q=peek&kind=data+race` for filters, or `#ID` for a linked item.
// items.html.jinja says what an item is.

const THEME_KEY = "ci-toolkit theme";
const MATCHES_UNFOLDED = 20; // items; opening thousands would stall the typing
const root = document.documentElement;
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const number = (value) => value.toLocaleString("en");
const plural = (noun, count) => (count === 1 ? noun : `${noun}s`);
const controls = all(".filters [name]");

// Items

const items = new Map(all("[data-item]").map((element) => [element, { element, children: [] }]));
const itemAround = (element) => items.get(element.parentElement.closest("[data-item]"));
const outermost = [];
for (const item of items.values()) (itemAround(item.element)?.children ?? outermost).push(item);
const unfoldedByFilter = new Set();

/** The item's text nodes, without those of the items in it. */
function ownTexts(item) {
  const walker = document.createTreeWalker(item.element, NodeFilter.SHOW_ALL, (node) => {
    if (node.nodeType === Node.TEXT_NODE) return NodeFilter.FILTER_ACCEPT;
    return node.matches?.("[data-item], .control") ? NodeFilter.FILTER_REJECT : NodeFilter.FILTER_SKIP;
  });
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes;
}

function holds(item, word) {
  item.text ??= ownTexts(item).map((node) => node.data).join(" ").toLowerCase();
  return item.text.includes(word);
}

const isInside = (item, word) => item.children.some((child) => holds(child, word) || isInside(child, word));

/** An item shows if one in it does. A word that it has, and none of those, counts for them all. */
function filterItem(item, words, facets, inherited = {}) {
  const missing = words.filter((word) => !holds(item, word) || isInside(item, word));
  const values = { ...inherited, ...item.element.dataset };
  const shows = item.children.length
    ? item.children.filter((child) => filterItem(child, missing, facets, values)).length > 0
    : !missing.length && facets.every(({ name, value }) => values[name] === value);
  item.element.hidden = !shows;
  return shows;
}

/** Opens what hides the node, and returns those folds. */
function unfold(node) {
  const opened = [];
  for (let inner = node; inner.parentElement; inner = inner.parentElement) {
    const outer = inner.parentElement;
    if (outer.matches("details:not([open])") && inner.nodeName !== "SUMMARY") opened.push(outer);
  }
  for (const fold of opened) fold.open = true;
  return opened;
}

function occurrences(node, word) {
  const text = node.data.toLowerCase();
  const start = text.indexOf(word);
  if (start < 0) return [];
  const [startOffset, endOffset] = [start, start + word.length].map((at) => Math.min(at, node.length));
  return [new StaticRange({ startContainer: node, endContainer: node, startOffset, endOffset })];
}

/** Unfolds down to each item that shows, and in the first of them down to the words. */
function showMatches(shown, words) {
  const reveal = (node) => unfold(node).forEach((fold) => unfoldedByFilter.add(fold));
  for (const item of shown) reveal(item.element);
  const matching = shown.filter((item) => words.some((word) => holds(item, word)));
  const marks = [];
  for (const item of matching.slice(0, MATCHES_UNFOLDED)) {
    const nodes = ownTexts(item);
    for (const word of words) {
      const ranges = nodes.flatMap((node) => occurrences(node, word));
      if (ranges.length && !isInside(item, word)) reveal(ranges[0].startContainer);
      marks.push(...ranges);
    }
  }
  CSS.highlights?.set("found", new Highlight(...marks));
}

function updateCounts() {
  const countIn = (parent, sort, state = "") => parent.querySelectorAll(`[data-item="${sort}"]${state}`).length;
  for (const count of all(".count")) {
    const shown = countIn(itemAround(count).element, count.dataset.of, ":not([hidden])");
    const noun = "noun" in count.dataset ? ` ${plural(count.dataset.of, shown)}` : "";
    count.textContent = number(shown) + noun;
  }
  for (const total of all("[data-total]")) {
    const sort = total.dataset.total;
    total.textContent = share(countIn(document, sort, ":not([hidden])"), countIn(document, sort), sort);
  }
}

function share(part, whole, noun) {
  return `${number(part)} of ${number(whole)} ${plural(noun, whole)}`;
}

// The table of all tests

// html.py says what the rows hold. Those after the first page are read when they are first needed.
function readTests(rows) {
  let id = "";
  return rows.map(([shared, rest, hundredths, outcome = "passed", message = "", findings = []]) => {
    id = id.slice(0, shared) + rest;
    const [label, time] = [firstTests.labels[outcome], `${(hundredths / 100).toFixed(2)} s`];
    const text = [id, label, message, ...findings, time].join(" ").toLowerCase();
    return { id, anchor: `test:${id}`, outcome, label, time, message, findings, text };
  });
}

const firstTests = JSON.parse(byId("first-tests").textContent);
const firstPage = readTests(firstTests.rows);
let everyTest;
const allTests = () => (everyTest ??= firstPage.concat(readTests(JSON.parse(byId("other-tests").textContent))));
let matchingTests = [];
const matchingCount = () => (matchingTests === firstPage ? firstTests.total : matchingTests.length);

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function addLink(parent, text, id) {
  add(parent, "a", text).href = `#${encodeURIComponent(id).replace(/%3A|%2F/g, decodeURIComponent)}`;
}

function showMoreTests() {
  const body = byId("test-rows");
  for (const test of matchingTests.slice(body.rows.length, body.rows.length + firstTests.page)) {
    const row = add(body, "tr");
    if (!byId(test.anchor)) row.id = test.anchor; // a test's card says more than its row
    addLink(add(row, "td"), test.id, test.anchor);
    const result = add(row, "td");
    add(result, "span", test.label, `badge ${test.outcome}`);
    result.append(` ${test.message}`);
    for (const id of test.findings) addLink(result, id, id);
    add(row, "td", test.time, "seconds");
  }
  byId("more-tests").hidden = body.rows.length >= matchingCount();
}

function filterTests(words, linked) {
  const outcome = byId("outcome").value;
  let found = (matchingTests = firstPage);
  if (words.length || outcome || linked.startsWith("test:")) {
    found = allTests().filter((test) => words.every((word) => test.text.includes(word)));
    matchingTests = found.filter((test) => !outcome || test.outcome === outcome);
    const place = matchingTests.findIndex((test) => test.anchor === linked);
    if (place >= firstTests.page) matchingTests.unshift(...matchingTests.splice(place, 1));
  }
  byId("tests").hidden = !found.length;
  byId("tests-shown").textContent = share(matchingCount(), firstTests.total, "test");
  byId("test-rows").replaceChildren();
  showMoreTests();
}

// State

function tell(message) {
  byId("nothing").hidden = !message;
  byId("nothing").textContent = message || "";
}

function render(linked = "") {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const facets = controls.filter((control) => control.value && "facet" in control.dataset);
  const isFiltered = words.length + facets.length > 0;
  for (const fold of unfoldedByFilter) fold.open = false;
  unfoldedByFilter.clear();
  for (const element of all(".linked")) element.classList.remove("linked");

  for (const item of outermost) filterItem(item, words, facets);
  const shown = [...items.values()].filter((item) => !item.element.hidden);
  showMatches(isFiltered ? shown : [], words);
  updateCounts();
  filterTests(words, linked);

  const nothing = isFiltered && !shown.length && (facets.length > 0 || !matchingTests.length);
  tell(nothing && (facets.length ? "No finding matches." : "Nothing matches."));
  byId("clear").hidden = !controls.some((control) => control.value);
}

/** The bar is higher where it has to wrap. */
function scrollUnderBar(element) {
  root.style.setProperty("--bar-height", `${document.querySelector(".bar").offsetHeight + 8}px`);
  element.scrollIntoView();
}

function showLinked(element) {
  unfold(element);
  if (element.matches("details")) element.open = true;
  element.classList.add("linked");
  scrollUnderBar(element);
  element.querySelector("summary, a")?.focus({ preventScroll: true });
}

function readAddress() {
  const fragment = location.hash.slice(1);
  const state = new URLSearchParams(fragment.includes("=") ? fragment : `linked=${fragment}`);
  for (const control of controls) {
    control.value = state.get(control.name) ?? "";
    if (control.selectedIndex < 0) control.value = ""; // from another report's address
  }
  const linked = state.get("linked") ?? "";
  render(linked);
  const element = byId(linked) ?? byId(`bug:${linked}`);
  if (element) showLinked(element);
  else if (linked) {
    tell(`This report has no ${linked}. The link may be from another report.`);
    scrollTo(0, 0);
  }
}

function changeFilters(event) {
  render();
  // The results begin under the bar, wherever the reader had scrolled to.
  const results = document.querySelector("main");
  if (event.target.closest(".bar") && results.getBoundingClientRect().top < 0) scrollUnderBar(results);
  const set = controls.filter((control) => control.value).map(({ name, value }) => [name, value]);
  history.replaceState(null, "", `#${new URLSearchParams(set)}`);
}

function clearFilters(event) {
  for (const control of controls) control.value = "";
  changeFilters(event);
  byId("search").focus();
}

async function copy(button) {
  const text = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that is served without TLS has no clipboard.
    getSelection().selectAllChildren(text);
    button.textContent = "Selected";
  }
  button.addEventListener("blur", () => (button.textContent = "Copy"), { once: true });
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, root.dataset.theme));
}

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    // A sandboxed page has none, and keeps its theme until it is closed.
  }
}

withStorage((storage) => storage[THEME_KEY] && (root.dataset.theme = storage[THEME_KEY]));
for (const [outcome, label] of Object.entries(firstTests.labels)) {
  add(byId("outcome"), "option", label).value = outcome;
}
for (const control of controls) control.addEventListener("input", changeFilters);
byId("clear").addEventListener("click", clearFilters);
byId("more-tests").addEventListener("click", () => {
  if (matchingTests === firstPage) matchingTests = allTests();
  showMoreTests();
});
byId("theme").addEventListener("click", switchTheme);
addEventListener("hashchange", readAddress);
addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) copy(target);
  // A link to the present address changes nothing, so the browser would not tell.
  if (target.closest("a")?.href === location.href) readAddress();
});

root.classList.add("with-script");
readAddress();
