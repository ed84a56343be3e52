"use strict";
// Users' text only ever enters the page as text nodes.

const NO_LABELS = "(none)";

const byId = (id) => document.getElementById(id);
const stored = (id) => JSON.parse(byId(id).textContent);
const review = stored("review");
const { cases, targets } = review;
const PLACE = `place ${cases.length} ${cases[0]?.key}`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}
const text = (words) => element("bdi", {}, words);
const tag = (words, tone = "") => element("span", { className: `tag ${tone}` }, words);
const amount = (value) => value.toLocaleString("en", { maximumSignificantDigits: 4 });

// Each decision has its own key, so that two tabs never undo each other's.
const unkept = new Map();
function recall(name) {
  try {
    return unkept.has(name) ? unkept.get(name) : JSON.parse(localStorage.getItem(`nested-mil:${name}`));
  } catch {
    return null;
  }
}
function keep(name, value) {
  try {
    if (value === null) localStorage.removeItem(`nested-mil:${name}`);
    else localStorage.setItem(`nested-mil:${name}`, JSON.stringify(value));
  } catch {
    unkept.set(name, value);
    byId("unkept").hidden = false;
  }
}

// A decision, and a draft of one, is a text for each target.
const decisionOn = (own) => recall(`case ${own.key}`);
let at = Math.min(Number(recall(PLACE)), cases.length - 1);
let card;
let active = 0;
let isUnsaved = false;
const suggested = () => card.targets.map((own) => String(own.answer[0] ?? ""));
const pending = () => recall(`draft ${cases[at].key}`) ?? decisionOn(cases[at]) ?? suggested();
const labelsOf = (answer) => (answer && answer !== NO_LABELS ? answer.split("|") : []);
const choicesOf = (number) => {
  const chosen = targets[number].entry === "number" ? [] : labelsOf(pending()[number]);
  return [...new Set([...card.targets[number].choices, ...chosen])];
};
const partOf = (number, name) => byId("targets").children[number].querySelector(name);

function go(number) {
  at = Math.max(0, Math.min(number, cases.length - 1));
  keep(PLACE, at);
  card = stored(`case-${cases[at].card}`);
  active = Math.max(card.targets.findIndex((own) => own.in_doubt), 0);
  for (const input of document.querySelectorAll("input")) input.value = "";
  showEvidence();
  show();
  scrollTo(0, 0);
}

function nextOpen() {
  for (let step = 1; step <= cases.length; step++) {
    if (decisionOn(cases[(at + step) % cases.length]) === null) return go((at + step) % cases.length);
  }
  show();
}

function decide(answers) {
  keep(`draft ${cases[at].key}`, null);
  keep(`case ${cases[at].key}`, answers);
  isUnsaved = true;
  if (answers === null) show();
  else nextOpen();
}

// A case that was decided stays so, with the change.
function draft(number, answer) {
  const answers = pending().with(number, answer);
  const isDecided = decisionOn(cases[at]) !== null;
  keep(`${isDecided ? "case" : "draft"} ${cases[at].key}`, answers);
  isUnsaved ||= isDecided;
}

function give(number, answer) {
  if (targets[number].entry !== "several_classes") return draft(number, answer);
  const labels = new Set(labelsOf(pending()[number]));
  if (!labels.delete(answer)) labels.add(answer);
  const ordered = [...new Set([...targets[number].classes, ...labels])].filter((name) => labels.has(name));
  draft(number, ordered.join("|") || NO_LABELS);
}

// With one target, one answer decides the case. With several, it leads to the next target.
function moveOn(number) {
  const isWhole = targets[number].entry !== "several_classes";
  if (isWhole && targets.length === 1) return decide(pending());
  active = isWhole ? Math.min(number + 1, targets.length - 1) : number;
  show();
}

function choose(number, answer) {
  partOf(number, "input").value = "";
  give(number, answer);
  moveOn(number);
}

// The amount in plain digits, or else why it is refused.
function readAmount(typed) {
  const digits = typed.replace(/(?<=\d)[\s'\u2019](?=\d{3}(\D|$))/g, "").replace("\u2212", "-");
  const doubtful = digits.match(/^(-?[1-9]\d{0,2})[.,](\d{3})$/);
  if (doubtful) {
    const [, whole, rest] = doubtful;
    return { objection: `${typed} may mean two amounts. Type ${whole}${rest} or ${whole}.${rest}0.` };
  }
  for (const [thousands, point] of [[",", "."], [".", ","]]) {
    const written = new RegExp(`^-?(\\d+|[1-9]\\d{0,2}(\\${thousands}\\d{3})+)(\\${point}\\d+)?$`);
    if (written.test(digits)) return { answer: digits.replaceAll(thousands, "").replace(",", ".") };
  }
  return { objection: "Type an amount in digits, such as 1250.50." };
}

function readClass(typed, classes) {
  const known = classes.find((name) => name.toLowerCase() === typed.toLowerCase());
  if (typed.includes("|") || typed === NO_LABELS) return { objection: "Type one class." };
  if (!known && !confirm(`Add the new class "${typed}"?`)) return { objection: "That class was not added." };
  return { answer: known ?? typed };
}

// Whether all that was typed could be taken. Nothing leaves a case until it is.
function takeTyped() {
  return targets.every(({ entry, classes }, number) => {
    const input = partOf(number, "input");
    const typed = input.value.trim();
    const read = !typed ? {} : entry === "number" ? readAmount(typed) : readClass(typed, classes);
    partOf(number, ".objection").textContent = read.objection ?? "";
    if (read.objection) input.focus();
    if (read.answer) {
      give(number, read.answer);
      input.value = "";
      input.blur();
    }
    return !read.objection;
  });
}

function confirmCase() {
  const isLacking = pending().includes("");
  // One of several targets may stay unknown, as the cost of an undamaged car does.
  if (!isLacking || (pending().some(Boolean) && confirm("Leave the other answers blank?"))) return decide(pending());
  partOf(pending().indexOf(""), ".objection").textContent = "Give an answer first.";
}

function figure(picture, alt, regions, ...caption) {
  const boxes = regions.map(([, [top, left, bottom, right]]) => {
    const box = element("div", { className: "region" });
    box.style.inset = [top, 1 - right, 1 - bottom, left].map((own) => `${100 * own}%`).join(" ");
    return box;
  });
  const frame = element("div", { className: "frame" }, element("img", { src: picture, alt }), ...boxes);
  return element("figure", {}, frame, element("figcaption", {}, ...caption));
}

const marksOf = (part) => [
  part.odd && " ", part.odd && tag("Unlike any in training", "caution"),
  part.weighed_most && " ", part.weighed_most && tag("Weighed most"),
];

function figuresOf(photo) {
  const marked = photo.regions.map(([label]) => label).join(", ");
  const own = figure(
    photo.picture, photo.name, photo.regions,
    `Photo ${photo.number}`, photo.view && ", ", photo.view && text(photo.view), ...marksOf(photo),
    marked && element("div", {}, "The box is where the model looked for ", text(marked), "."),
  );
  own.title = photo.name;
  const closeUp = photo.close_up ? [figure(photo.close_up, "", [], "The box, close up")] : [];
  if (!photo.reused) return [own, ...closeUp];
  const earlier = figure(photo.reused.picture, "", [], "From the earlier case ", element("strong", {}, text(photo.reused.case)));
  return [element("div", { className: "pair" }, own, earlier), ...closeUp];
}

function showEvidence() {
  byId("photos").replaceChildren(...card.photos.flatMap(figuresOf));
  byId("columns").replaceChildren(
    ...card.columns.map((own) =>
      element("tr", {}, element("th", { scope: "row" }, text(own.name)), element("td", {}, text(own.text), ...marksOf(own))),
    ),
  );
  const remarks = card.rejected.map(([name, reason]) => [text(name), ` could not be used: ${reason}.`]);
  if (card.photos.length < card.photo_count) remarks.push([`${card.photos.length} of ${card.photo_count} photos are shown.`]);
  if (card.ask_for) remarks.push(["If you ask for another photo, the view ", text(card.ask_for), " would help most."]);
  byId("remarks").replaceChildren(...remarks.map((words) => element("li", {}, ...words)));
}

function showTarget({ name, entry }, number) {
  const { answer: [answer, ...range], in_doubt: isDoubted } = card.targets[number];
  const said = (own) => element("strong", {}, text(entry === "number" ? own : labelsOf(own).join(", ") || "none of the labels"));
  const words = answer === undefined || answer === "" ? [] : ["The model says ", said(entry === "number" ? amount(answer) : answer)];
  if (words.length) words.push(entry === "number" ? `, and likely between ${range.map(amount).join(" and ")}. ` : ". ");
  const own = pending()[number];
  if (own !== suggested()[number] && own) words.push("You say ", said(own), ".");
  partOf(number, ".answer").replaceChildren(...words);
  partOf(number, "h2")?.replaceChildren(text(name), " ", isDoubted ? tag("In doubt", "caution") : "");
  const focused = [...partOf(number, ".choices").children].indexOf(document.activeElement);
  partOf(number, ".choices").replaceChildren(
    ...choicesOf(number).map((label, place) =>
      element(
        "button",
        { type: "button", onclick: () => choose(number, label), ariaPressed: String(labelsOf(own).includes(label)) },
        place < 9 && element("kbd", {}, place + 1),
        text(label),
      ),
    ),
  );
  partOf(number, ".choices").children[focused]?.focus();
  partOf(number, ".objection").textContent = "";
  byId("targets").children[number].classList.toggle("active", number === active);
}

function show() {
  const decided = decisionOn(cases[at]);
  const done = cases.filter(decisionOn).length;
  const advice = done === cases.length ? ". Now save the CSV." : "";
  byId("progress").textContent = `Case ${at + 1} of ${cases.length}; ${done} decided${advice}`;
  byId("name").textContent = cases[at].id;
  const verdict = !suggested().some(Boolean) ? "Decided" : String(decided) === String(suggested()) ? "Confirmed" : "Corrected";
  byId("state").textContent = decided === null ? "Open" : verdict;
  byId("state").classList.toggle("good", decided !== null);
  byId("why").textContent = card.why;
  targets.forEach(showTarget);
  byId("undo").disabled = decided === null;
  byId("save").disabled = !done;
}

function save() {
  // As in predictions.csv, an apostrophe keeps a spreadsheet from running text as a formula.
  const harmless = (cell) => (/^[=+\-@]./.test(cell) && isNaN(cell) ? `'${cell}` : cell);
  // Three decimals could be taken for thousands.
  const plain = (cell, number) => (targets[number].entry === "number" && /\.\d{3}$/.test(cell) ? `${cell}0` : cell);
  const rows = cases.filter(decisionOn).flatMap((own) => own.rows.map((row) => [...row, ...decisionOn(own).map(plain).map(harmless)]));
  const line = (row) => row.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n";
  const file = new Blob(["\ufeff", ...[review.header, ...rows].map(line)], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "reviewed.csv" }).click();
  isUnsaved = false;
  show();
}

function onKey(event) {
  if (event.target.matches("input")) {
    if (event.key !== "Escape") return;
    event.target.value = "";
    event.target.blur();
    return show();
  }
  // A key that is held down would confirm cases unseen.
  const isArrow = event.key.startsWith("Arrow");
  if (event.ctrlKey || event.metaKey || event.altKey || (event.repeat && !isArrow)) return;
  if (event.key === "Enter" && event.target.matches("button")) return;
  const button = { Enter: "confirm", ArrowLeft: "previous", ArrowRight: "next", n: "open", s: "save", u: "undo" };
  const pressed = button[event.key] ?? button[event.key.toLowerCase()];
  const step = targets.length > 1 && { ArrowUp: -1, ArrowDown: 1 }[event.key];
  const isDigit = /^\d$/.test(event.key);
  if (targets[active].entry === "number" && (isDigit || event.key === "-")) return partOf(active, "input").focus();
  if (pressed) byId(pressed).click();
  else if (step) {
    active = (active + step + targets.length) % targets.length;
    show();
  } else if (event.key.toLowerCase() === "t") partOf(active, "input").focus();
  else if (isDigit && choicesOf(active)[event.key - 1] !== undefined) choose(active, choicesOf(active)[event.key - 1]);
  else return;
  event.preventDefault();
}

function formFor({ name, entry, classes }, number) {
  const input = element("input", { autocomplete: "off", inputMode: entry === "number" ? "decimal" : "text" });
  input.setAttribute("list", `classes-${number}`);
  const onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim() && takeTyped()) moveOn(number);
  };
  return element(
    "section",
    { className: "target" },
    name && element("h2", {}),
    element("p", { className: "answer" }),
    element("div", { className: "choices" }),
    element(
      "form",
      { onsubmit },
      element("label", {}, entry === "number" ? "Type an amount " : "Type another class ", element("kbd", {}, "T"), input),
      element("datalist", { id: `classes-${number}` }, ...classes.map((value) => element("option", { value }))),
      element("p", { className: "objection", role: "alert" }),
    ),
  );
}

function start() {
  const actions = {
    previous: () => go(at - 1),
    next: () => go(at + 1),
    open: nextOpen,
    save,
    confirm: confirmCase,
    undo: () => decide(null),
  };
  for (const [id, action] of Object.entries(actions)) byId(id).onclick = () => takeTyped() && action();
  // After a click with the mouse, Enter should confirm, and not press that button again.
  addEventListener("click", (event) => event.detail && document.activeElement.closest("button")?.blur());
  addEventListener("keydown", onKey);
  addEventListener("storage", (event) => event.key?.startsWith("nested-mil:case") && show());
  addEventListener("beforeunload", (event) => isUnsaved && event.preventDefault());
  byId("targets").append(...targets.map(formFor));
  byId("targets").classList.toggle("several", targets.length > 1);
  byId("case").hidden = false;
  go(at);
}

document.title = `Review: ${review.source}`;
if (cases.length) start();
else {
  document.querySelector("header").hidden = true;
  byId("nothing").hidden = false;
}
