"use strict";
// Users' text only ever enters the page as text nodes.

const REASONS = {
  low_confidence: "The model is not sure enough.",
  unfamiliar_views: "It has seen few cases with this set of views.",
  unfamiliar_case: "Something here is unlike its training cases.",
  reused_photo: "A photo is also in an earlier case.",
  photos_rejected: "Many of the photos could not be used.",
  no_answer: "There was nothing to answer from.",
};
const NO_LABELS = "(none)";

const byId = (id) => document.getElementById(id);
const stored = (id) => JSON.parse(byId(id).textContent);
const review = stored("review");
const { cases, classes, entry } = review;
const prefix = `nested-mil:${review.key}:`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}
const text = (words) => element("bdi", {}, words);
const percent = (share) => `${(100 * share).toFixed(0)}%`;
const amount = (value) => value.toLocaleString("en", { maximumSignificantDigits: 4 });

// Each decision has its own key, so that two tabs never undo each other's.
const unkept = new Map();
function recall(name) {
  try {
    return unkept.has(name) ? unkept.get(name) : localStorage.getItem(prefix + name);
  } catch {
    return null;
  }
}
function keep(name, value) {
  try {
    if (value === null) localStorage.removeItem(prefix + name);
    else localStorage.setItem(prefix + name, value);
  } catch {
    unkept.set(name, value);
    byId("unkept").hidden = false;
  }
}
const decisionOn = (number) => recall(`case ${number}`);

let at = Math.min(Number(recall("at")), cases.length - 1);
let choices = [];
const pending = () => recall(`draft ${at}`) ?? decisionOn(at) ?? String(cases[at].answer);
const labelsOf = (answer) => (answer && answer !== NO_LABELS ? answer.split("|") : []);

function go(number) {
  at = Math.max(0, Math.min(number, cases.length - 1));
  keep("at", at);
  show();
  scrollTo(0, 0);
}

function nextOpen() {
  for (let step = 1; step <= cases.length; step++) {
    if (decisionOn((at + step) % cases.length) === null) return go((at + step) % cases.length);
  }
  show();
}

function decide(answer) {
  keep(`draft ${at}`, null);
  keep(`case ${at}`, answer);
  if (answer === null) show();
  else nextOpen();
}

function choose(label) {
  if (entry !== "several_classes") return decide(label);
  const labels = new Set(labelsOf(pending()));
  if (!labels.delete(label)) labels.add(label);
  const ordered = [...new Set([...classes, ...labels])].filter((name) => labels.has(name));
  keep(`draft ${at}`, ordered.join("|") || NO_LABELS);
  show();
}

function takeTyped(event) {
  event.preventDefault();
  const typed = byId("typed").value.trim();
  const known = classes.find((name) => name.toLowerCase() === typed.toLowerCase());
  let objection = "";
  if (!typed) objection = "Type an answer, or press Escape.";
  else if (entry === "number") {
    if (!/^-?\d+(\.\d+)?$/.test(typed)) objection = "Type digits, with a point for decimals: 1250.50";
  } else if (typed.includes("|") || typed === NO_LABELS) objection = "Type one class.";
  else if (!known && !confirm(`Add the new class "${typed}"?`)) objection = "That class was not added.";
  byId("objection").textContent = objection;
  if (objection) return;
  byId("typed").blur();
  choose(known ?? typed);
}

function effectOf(effect) {
  if (effect === null) return "";
  const size = entry === "number" ? amount(Math.abs(effect)) : (100 * Math.abs(effect)).toFixed(1);
  return (effect < 0 ? "\u2212" : "+") + size;
}

function figure(picture, regions, ...caption) {
  const boxes = regions.map(([, [top, left, bottom, right]]) => {
    const box = element("div", { className: "region" });
    box.style.inset = [top, 1 - right, 1 - bottom, left].map((own) => `${100 * own}%`).join(" ");
    return box;
  });
  const image = element("img", { src: picture, alt: "" });
  const frame = element("div", { className: "frame" }, image, ...boxes);
  return element("figure", {}, frame, element("figcaption", {}, ...caption));
}

function figuresOf(photo, isAlone) {
  const marked = photo.regions.map(([label]) => label).join(", ");
  const own = figure(
    photo.picture,
    photo.regions,
    photo.view && element("strong", {}, text(photo.view), " "),
    !isAlone && `${effectOf(photo.effect)} `,
    text(photo.name),
    marked && element("div", {}, "Box: what spoke most for ", text(marked)),
    photo.odd && element("div", { className: "odd" }, "Unlike the training photos"),
  );
  const closeUp = photo.close_up ? [figure(photo.close_up, [], "The box, close up")] : [];
  if (!photo.reused) return [own, ...closeUp];
  const { picture, name, case: other } = photo.reused;
  const earlier = figure(picture, [], "The earlier case ", element("strong", {}, text(other)), ": ", text(name));
  return [element("div", { className: "pair" }, own, earlier), ...closeUp];
}

function showAnswer(card) {
  const [answer, ...figures] = card.answer;
  const words = answer === "" ? ["The model gave no answer."] : ["The model says "];
  if (answer !== "" && entry === "number") {
    words.push(element("strong", {}, amount(answer)), `, from ${figures.map(amount).join(" to ")}.`);
  } else if (answer !== "") {
    words.push(element("strong", {}, text(labelsOf(answer).join(", ") || "none of the labels")));
    words.push(`, and is ${percent(figures[0])} sure.`);
  }
  const decided = decisionOn(at);
  if (decided !== null) words.push(" You say ", element("strong", {}, text(decided)), ".");
  byId("answer").replaceChildren(...words);

  const chosen = entry === "number" ? [] : labelsOf(pending());
  const chances = new Map(card.chances);
  choices = [...new Set([...chances.keys(), ...chosen])];
  byId("choices").replaceChildren(
    ...choices.map((label, number) =>
      element(
        "button",
        { onclick: () => choose(label), ariaPressed: String(chosen.includes(label)) },
        number < 9 && element("kbd", {}, number + 1),
        text(label),
        chances.has(label) && element("small", {}, percent(chances.get(label))),
      ),
    ),
  );
}

function showEvidence(card) {
  byId("photos").replaceChildren(...card.photos.flatMap((own) => figuresOf(own, card.photo_count < 2)));
  byId("columns").replaceChildren(
    ...card.columns.map((column) =>
      element(
        "tr",
        { className: column.odd ? "odd" : "" },
        element("td", {}, text(column.name)),
        element("td", {}, text(column.text), column.odd && element("small", {}, " (unlike training)")),
        element("td", {}, element("small", {}, effectOf(column.effect))),
      ),
    ),
  );
  const unit = entry === "number" ? "what a part added to the value" : "points that a part added to the answer's probability";
  const remarks = card.rejected.map(([name, reason]) => [text(name), ` could not be used: ${reason}.`]);
  if (card.photos.length < card.photo_count) remarks.push([`${card.photos.length} of ${card.photo_count} photos are shown.`]);
  if (card.photo_count > 1 || card.columns.length) remarks.push([`+ and \u2212 are ${unit}.`]);
  byId("remarks").replaceChildren(...remarks.map((words) => element("li", {}, ...words)));
}

function show() {
  const card = stored(`case-${at}`);
  const decided = decisionOn(at);
  const done = cases.filter((_, number) => decisionOn(number) !== null).length;
  const advice = done === cases.length ? ". Now save the CSV." : "";
  byId("progress").textContent = `Case ${at + 1} of ${cases.length}; ${done} decided${advice}`;
  byId("name").textContent = cases[at].id;
  byId("state").textContent = decided === null ? "Open" : decided === String(cases[at].answer) ? "Confirmed" : "Corrected";
  byId("state").classList.toggle("done", decided !== null);
  const reasons = card.reasons.map((reason) => [REASONS[reason]]);
  if (card.ask_for) reasons.push(["A photo of the view ", text(card.ask_for), " would help most."]);
  byId("reasons").replaceChildren(...reasons.map((words) => element("li", {}, ...words)));
  showAnswer(card);
  showEvidence(card);
  byId("typed").value = byId("objection").textContent = "";
  byId("confirm").disabled = pending() === "";
  byId("undo").disabled = decided === null;
  byId("save").disabled = !done;
}

function save() {
  // As in predictions.csv, an apostrophe keeps a spreadsheet from running text as a formula.
  const harmless = (cell) => (/^[=+\-@]./.test(cell) && isNaN(cell) ? `'${cell}` : cell);
  // Three decimals could be taken for thousands.
  const unmistakable = (cell) => (entry === "number" && /\.\d{3}$/.test(cell) ? `${cell}0` : cell);
  const rows = cases.flatMap((own, number) => {
    const decided = decisionOn(number);
    return decided === null ? [] : own.rows.map((row) => [...row, harmless(unmistakable(decided))]);
  });
  const line = (row) => row.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n";
  const file = new Blob(["\ufeff", ...[review.header, ...rows].map(line)], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "reviewed.csv" }).click();
}

function onKey(event) {
  if (event.target === byId("typed")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  // A key that is held down would confirm cases unseen.
  const isArrow = event.key.startsWith("Arrow");
  if (event.ctrlKey || event.metaKey || event.altKey || (event.repeat && !isArrow)) return;
  if (event.key === "Enter" && event.target.matches("button")) return;
  const button = { Enter: "confirm", ArrowLeft: "previous", ArrowRight: "next", n: "open", s: "save", u: "undo" };
  const pressed = button[event.key] ?? button[event.key.toLowerCase()];
  const isDigit = /^\d$/.test(event.key);
  if (entry === "number" && (isDigit || event.key === "-")) return byId("typed").focus();
  if (pressed) byId(pressed).click();
  else if (event.key.toLowerCase() === "t") byId("typed").focus();
  else if (isDigit && choices[event.key - 1] !== undefined) choose(choices[event.key - 1]);
  else return;
  event.preventDefault();
}

function start() {
  const actions = {
    previous: () => go(at - 1),
    next: () => go(at + 1),
    open: nextOpen,
    save,
    confirm: () => decide(pending()),
    undo: () => decide(null),
  };
  for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
  // After a click with the mouse, Enter should confirm, and not press that button again.
  addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
  addEventListener("keydown", onKey);
  addEventListener("storage", (event) => event.key?.startsWith(`${prefix}case`) && show());
  addEventListener("beforeunload", (event) => unkept.size && event.preventDefault());
  byId("typing").onsubmit = takeTyped;
  byId("prompt").append(entry === "number" ? "Another amount " : "Another class ", element("kbd", {}, "T"));
  byId("typed").inputMode = entry === "number" ? "decimal" : "text";
  byId("classes").append(...classes.map((name) => element("option", { value: name })));
  byId("case").hidden = false;
  show();
}

document.title = `Review: ${review.source}`;
if (cases.length) start();
else {
  document.querySelector("header").hidden = true;
  byId("nothing").hidden = false;
}
