"use strict";
// Users' text only ever enters the page as text nodes.
//
// A target's answer is a text, DONT_KNOW, or null while nobody has given one. Answers on the screen
// are a draft, which belongs to this tab. Confirming copies them into a decision, which all tabs
// share. Only decisions are saved.

const NO_LABELS = "(none)";
const DONT_KNOW = "";
const WORDS_FOR_DONT_KNOW = /^(\?+|unknown|(don['\u2019]?t|do not) know|n\/a)$/i;
// Keys that follow one another within this time are one word, or a double tap.
const PAUSE_MS = 400;
// Where an amount can be typed, a slow typist's word or number is waited for too.
const SLOW_PAUSE_MS = 900;

const byId = (id) => document.getElementById(id);
const embedded = (id) => JSON.parse(byId(id).textContent);
const review = embedded("review");
const { cases, targets } = review;
const isAmount = (target) => target.entry === "number";
const takesSeveral = (target) => target.entry === "several_classes";
const oneChoiceDecides = targets.length === 1 && !takesSeveral(targets[0]);
const labelsOf = (answer) => (answer && answer !== NO_LABELS ? answer.split("|") : []);

// What the browser keeps.

// Each case has a key of its own, so that two tabs never undo each other's work.
function store(storageName) {
  const unkept = new Map();
  return {
    get(name) {
      if (unkept.has(name)) return unkept.get(name);
      try {
        return JSON.parse(window[storageName].getItem(`nested-mil:${name}`));
      } catch {
        return null;
      }
    },
    set(name, value) {
      try {
        if (value === null) window[storageName].removeItem(`nested-mil:${name}`);
        else window[storageName].setItem(`nested-mil:${name}`, JSON.stringify(value));
      } catch {
        unkept.set(name, value);
        byId("unkept").hidden = false;
      }
    },
  };
}
const inAllTabs = store("localStorage");
const inThisTab = store("sessionStorage");
const PLACE = `place ${cases.length} ${cases[0]?.key}`;
const decisionOn = (aCase) => inAllTabs.get(`decision ${aCase.key}`);
const draftOf = (aCase) => inThisTab.get(`draft ${aCase.key}`);

// The case on the screen.

let position;
let card;
let entries; // For each target, its `answer` and what is `typed` in its field.
let active; // The target that the keys go to.
let shownSince = -Infinity;
let isUnsaved = false;
const confirmedPositions = [];

const suggestion = (number) => (isAmount(targets[number]) ? null : card.targets[number].answer[0] || null);

function entriesWithoutDraft() {
  const decision = decisionOn(cases[position]);
  return targets.map((target, number) => {
    // Beside other targets, the model's class is an answer only once the reviewer agrees with it.
    const answer = decision?.[number] ?? (targets.length === 1 ? suggestion(number) : null);
    return { answer, typed: isAmount(target) ? (answer ?? "") : "" };
  });
}

function loadEntries() {
  entries = draftOf(cases[position]) ?? entriesWithoutDraft();
}

function setEntry(number, entry) {
  entries = entries.with(number, entry);
  shownSince = -Infinity; // Whoever answers has seen the case.
  const isDraft = JSON.stringify(entries) !== JSON.stringify(entriesWithoutDraft());
  inThisTab.set(`draft ${cases[position].key}`, isDraft ? entries : null);
}

function goTo(wanted) {
  position = Math.max(0, Math.min(wanted, cases.length - 1));
  inThisTab.set(PLACE, position);
  inAllTabs.set(PLACE, position);
  card = embedded(`case-${cases[position].card}`);
  active = 0;
  shownSince = performance.now();
  loadEntries();
  leaveField();
  showEvidence();
  show();
  scrollTo(0, 0);
}

const isOpen = (aCase) => decisionOn(aCase) === null || draftOf(aCase) !== null;

function goToNextOpen() {
  for (let step = 1; step < cases.length; step++) {
    const next = (position + step) % cases.length;
    if (isOpen(cases[next])) return goTo(next);
  }
  show();
}

// The second half of a double tap must not answer a case that nobody has seen yet.
const hasBeenSeen = () => performance.now() - shownSince >= PAUSE_MS;

// Answering.

function choose(number, answer) {
  if (oneChoiceDecides && !hasBeenSeen()) return;
  const target = targets[number];
  const isLabel = takesSeveral(target) && answer !== DONT_KNOW && answer !== NO_LABELS;
  setEntry(number, { answer: isLabel ? withLabelToggled(number, answer) : answer, typed: "" });
  active = number;
  leaveField();
  if (oneChoiceDecides) confirmCase();
  else show();
}

function withLabelToggled(number, label) {
  const labels = new Set(labelsOf(entries[number].answer));
  if (!labels.delete(label)) labels.add(label);
  const inOrder = [...new Set([...targets[number].classes, ...labels])];
  return inOrder.filter((name) => labels.has(name)).join("|") || NO_LABELS;
}

function type(number, typed) {
  const answer = isAmount(targets[number]) ? (readAmount(typed.trim()).answer ?? null) : entries[number].answer;
  setEntry(number, { answer, typed });
  show();
}

// Returns the amount in plain digits as `answer`, or else an `objection`.
function readAmount(typed) {
  if (WORDS_FOR_DONT_KNOW.test(typed)) return { answer: DONT_KNOW };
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
  return { objection: "Type an amount in digits, such as 1250.50, or choose Don't know." };
}

// Returns the target's whole answer with the typed class, or else an `objection`.
function readClass(number, typed) {
  const { classes } = targets[number];
  const known = classes.find((name) => name.toLowerCase() === typed.toLowerCase());
  if (!known) {
    if (WORDS_FOR_DONT_KNOW.test(typed)) return { answer: DONT_KNOW };
    if (typed.includes("|") || typed === NO_LABELS) return { objection: "Type one class." };
    const amountTarget = targets.find(isAmount);
    if (amountTarget && readAmount(typed).answer && classes.every(isNaN)) {
      return { objection: `${typed} is no class. To give ${amountTarget.name}, press Escape and go to its field.` };
    }
    if (!confirm(`Add the new class "${typed}"?`)) return { objection: "That class was not added." };
  }
  const label = known ?? typed;
  if (!takesSeveral(targets[number])) return { answer: label };
  const isTicked = labelsOf(entries[number].answer).includes(label);
  return { answer: isTicked ? entries[number].answer : withLabelToggled(number, label) };
}

// Makes an answer of what is in the target's field. Returns false if it objects instead.
function takeTyped(number) {
  const typed = entries[number].typed.trim();
  if (!typed) return true;
  const { answer, objection } = isAmount(targets[number]) ? readAmount(typed) : readClass(number, typed);
  if (objection) {
    object(number, objection);
    fieldOf(number).focus();
    return false;
  }
  setEntry(number, { answer, typed: isAmount(targets[number]) ? answer : "" });
  return true;
}

function onEnter() {
  if (!hasBeenSeen()) return;
  const addsLabel = takesSeveral(targets[active]) && entries[active].typed.trim();
  if (!takeTyped(active)) return;
  if (entries[active].answer === null && suggestion(active)) setEntry(active, { answer: suggestion(active), typed: "" });
  leaveField();
  if (addsLabel) show();
  else if (active < targets.length - 1) activate(active + 1);
  else confirmCase();
}

function confirmCase() {
  if (!hasBeenSeen() || !targets.every((_, number) => takeTyped(number))) return;
  if (entries.every(({ answer }) => answer === null)) return object(active, "Give an answer first, or choose Don't know.");
  confirmedPositions.push(position);
  setDecision(entries.map(({ answer }) => answer ?? DONT_KNOW));
  shownSince = performance.now();
  goToNextOpen();
}

function setDecision(answers) {
  inAllTabs.set(`decision ${cases[position].key}`, answers);
  isUnsaved = true;
  dropDraft();
}

function dropDraft() {
  inThisTab.set(`draft ${cases[position].key}`, null);
  loadEntries();
  active = 0;
  leaveField();
}

const lastConfirmed = () => confirmedPositions.findLast((confirmed) => decisionOn(cases[confirmed]) !== null);

// Takes back this case's draft, or else its decision, or else the decision that led here.
function undo() {
  if (draftOf(cases[position])) {
    dropDraft();
  } else if (decisionOn(cases[position])) {
    setDecision(null);
  } else if (lastConfirmed() !== undefined) {
    goTo(lastConfirmed());
    // Its answers stay on the screen, to be changed or confirmed again.
    const answered = entries;
    setDecision(null);
    answered.forEach((entry, number) => setEntry(number, entry));
  }
  show();
}

function activate(number) {
  active = (number + targets.length) % targets.length;
  show();
  byId("targets").children[active].scrollIntoView({ block: "nearest" });
}

// Saving.

function cellOf(answer, number) {
  // Three decimals could be taken for thousands.
  if (isAmount(targets[number])) return /\.\d{3}$/.test(answer) ? `${answer}0` : answer;
  // As in predictions.csv, an apostrophe keeps a spreadsheet from running text as a formula.
  return /^[=+\-@]./.test(answer) && isNaN(answer) ? `'${answer}` : answer;
}

function save() {
  const decided = cases.filter(decisionOn);
  const rows = decided.flatMap((aCase) => aCase.rows.map((row) => [...row, ...decisionOn(aCase).map(cellOf)]));
  const line = (row) => row.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n";
  const file = new Blob(["\ufeff", ...[review.header, ...rows].map(line)], { type: "text/csv" });
  if (decided.length) element("a", { href: URL.createObjectURL(file), download: "reviewed.csv" }).click();
  isUnsaved = false;
  show();

  const unconfirmed = cases.filter(draftOf).map((aCase) => aCase.id);
  const words = [`Saved ${decided.length} of ${cases.length} cases.`];
  if (unconfirmed.length) {
    words.push(" These have answers that are not confirmed, and so not in the file: ", text(unconfirmed.join(", ")), ".");
  }
  byId("saved").replaceChildren(...words);
  byId("saved").classList.toggle("bad", unconfirmed.length > 0);
  byId("saved").hidden = false;
}

// The keyboard.

const COMMANDS = { n: goToNextOpen, s: save, u: undo };
// The characters typed outside a field since the last pause, and what to do at the next.
let burst = null;

// A key must not be one number and choose another. So a class of one digit is its own key, and
// other numbered classes are typed.
function keysOf({ classes }) {
  if (classes.every((name) => /^\d$/.test(name))) return classes;
  if (classes.some((name) => /^-?\d/.test(name))) return [];
  return classes.slice(0, 9).map((_, place) => String(place + 1));
}

function endBurst() {
  if (!burst) return;
  const { timer, command } = burst;
  clearTimeout(timer);
  burst = null;
  command?.();
}

function waitForPause(started) {
  clearTimeout(burst?.timer);
  const pause = targets.some(isAmount) ? SLOW_PAUSE_MS : PAUSE_MS;
  burst = { ...started, lastAt: performance.now(), timer: setTimeout(endBurst, pause) };
}

function startTyping(typed) {
  clearTimeout(burst?.timer);
  burst = null;
  type(active, typed);
  fieldOf(active).focus();
}

function onFirstCharacter(character) {
  const target = targets[active];
  const command = COMMANDS[character.toLowerCase()];
  const chosen = character === "?" ? DONT_KNOW : target.classes[keysOf(target).indexOf(character)];
  if (command) {
    // It waits, since this may be the first letter of a word such as "unknown".
    waitForPause({ typed: character, command });
  } else if (character.toLowerCase() === "t") {
    fieldOf(active).select();
    fieldOf(active).focus();
  } else if (chosen !== undefined) {
    waitForPause({ typed: character, entryBefore: entries[active] });
    choose(active, chosen);
  } else {
    startTyping(character);
  }
}

function onFurtherCharacter(character) {
  const { typed, command, entryBefore, lastAt } = burst;
  const isQuick = performance.now() - lastAt < PAUSE_MS;
  const isClassKey = keysOf(targets[active]).includes(character);
  if (command) {
    if (COMMANDS[character.toLowerCase()] !== command && (isQuick || !isClassKey)) return startTyping(typed + character);
    endBurst();
    onFirstCharacter(character);
  } else if (oneChoiceDecides) {
    waitForPause(burst); // The first key decided its case. The others are not meant for this one.
  } else if (isClassKey && !(isQuick && targets.some(isAmount))) {
    waitForPause({ ...burst, typed: typed + character });
    choose(active, targets[active].classes[keysOf(targets[active]).indexOf(character)]);
  } else if (isQuick || /[\d.,]/.test(character)) {
    // It is a word or an amount, so its first characters chose nothing.
    setEntry(active, entryBefore);
    startTyping(typed + character);
  } else {
    endBurst();
    onFirstCharacter(character);
  }
}

function onKeyInField(event) {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (event.key === "Escape") {
    leaveField();
    type(active, "");
  } else if (step && isAmount(targets[active])) {
    // In a class's field, these keys move through its list of names.
    leaveField();
    activate(active + step);
  }
}

const NAMED_KEYS = {
  Enter: onEnter,
  ArrowLeft: () => goTo(position - 1),
  ArrowRight: () => goTo(position + 1),
  ArrowUp: () => activate(active - 1),
  ArrowDown: () => activate(active + 1),
};

function onKey(event) {
  // A key that is held down would confirm cases unseen.
  if (event.repeat && event.key === "Enter") return event.preventDefault();
  if (event.target.matches("input")) return onKeyInField(event);
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === " " || (event.key === "Enter" && event.target.matches("button"))) return;
  if (targets.length === 1 && ["ArrowUp", "ArrowDown"].includes(event.key)) return;
  if (NAMED_KEYS[event.key]) {
    endBurst();
    NAMED_KEYS[event.key]();
  } else if (event.key.length > 1 || event.repeat) {
    return;
  } else if (burst) {
    onFurtherCharacter(event.key);
  } else {
    onFirstCharacter(event.key);
  }
  event.preventDefault();
}

// Drawing.

function element(tagName, properties, ...children) {
  const made = Object.assign(document.createElement(tagName), properties);
  made.append(...children.filter(Boolean));
  return made;
}
const text = (words) => element("bdi", {}, words);
const tag = (words, tone = "") => element("span", { className: `tag ${tone}` }, words);
const key = (name) => element("kbd", {}, name);
const rounded = (amount) => amount.toLocaleString("en", { maximumSignificantDigits: 4 });
const partOf = (number, selector) => byId("targets").children[number].querySelector(selector);
const fieldOf = (number) => partOf(number, "input");
const leaveField = () => document.activeElement.closest("input")?.blur();

function object(number, objection) {
  activate(number);
  partOf(number, ".objection").textContent = objection;
}

function figure(picture, alt, regions, ...caption) {
  const boxes = regions.map(([, [top, left, bottom, right]]) => {
    const box = element("div", { className: "region" });
    box.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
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
  const whole = figure(
    photo.picture, photo.name, photo.regions,
    `Photo ${photo.number}`, photo.view && ", ", photo.view && text(photo.view), ...marksOf(photo),
    marked && element("div", {}, "The box is where the model looked for ", text(marked), "."),
  );
  whole.title = photo.name;
  const closeUp = photo.close_up ? [figure(photo.close_up, "", [], "The box, close up")] : [];
  if (!photo.reused) return [whole, ...closeUp];
  const earlier = figure(photo.reused.picture, "", [], "From the earlier case ", element("strong", {}, text(photo.reused.case)));
  return [element("div", { className: "pair" }, whole, earlier), ...closeUp];
}

function showEvidence() {
  byId("photos").replaceChildren(...card.photos.flatMap(figuresOf));
  byId("columns").replaceChildren(
    ...card.columns.map((column) =>
      element("tr", {}, element("th", { scope: "row" }, text(column.name)), element("td", {}, text(column.text), ...marksOf(column))),
    ),
  );
  const remarks = card.rejected.map(([name, reason]) => [text(name), ` could not be used: ${reason}.`]);
  if (card.photos.length < card.photo_count) remarks.push([`${card.photos.length} of ${card.photo_count} photos are shown.`]);
  if (card.ask_for) remarks.push(["If you ask for another photo, the view ", text(card.ask_for), " would help most."]);
  byId("remarks").replaceChildren(...remarks.map((words) => element("li", {}, ...words)));
}

const emphasised = (words) => element("strong", {}, text(words));
const labelsInWords = (answer) => labelsOf(answer).join(", ") || "none of the labels";

function whatTheModelSays(number) {
  const [answer, ...interval] = card.targets[number].answer;
  if (answer === undefined || answer === "") return [];
  if (!isAmount(targets[number])) return ["The model says ", emphasised(labelsInWords(answer)), "."];
  return ["The model says ", emphasised(rounded(answer)), `, and likely between ${interval.map(rounded).join(" and ")}.`];
}

function whatConfirmSaves(number) {
  const { answer, typed } = entries[number];
  if (answer === DONT_KNOW) return ["You don't know, so it stays blank."];
  if (answer) return ["Your answer: ", emphasised(isAmount(targets[number]) ? answer : labelsInWords(answer))];
  if (typed.trim()) return ["Not an answer yet."];
  const canAgree = number === active && suggestion(number);
  return ["Not answered, so it stays blank.", ...(canAgree ? [" ", element("span", { className: "hint" }, key("Enter"), " agrees with the model.")] : [])];
}

function showTarget({ name }, number) {
  const { answer, typed } = entries[number];
  partOf(number, "h2")?.replaceChildren(text(name), " ", card.targets[number].in_doubt ? tag("In doubt", "caution") : "");
  partOf(number, ".answer").replaceChildren(...whatTheModelSays(number));
  partOf(number, ".given").replaceChildren(...whatConfirmSaves(number));
  partOf(number, ".objection").textContent = "";
  for (const button of partOf(number, ".choices").children) {
    button.ariaPressed = String(answer === button.value || labelsOf(answer).includes(button.value));
  }
  partOf(number, ".dont-know").ariaPressed = String(answer === DONT_KNOW);
  // Setting the same text again would move the cursor.
  if (fieldOf(number).value !== typed) fieldOf(number).value = typed;
  byId("targets").children[number].classList.toggle("active", number === active);
}

function show() {
  const decided = cases.filter(decisionOn).length;
  const hasDraft = draftOf(cases[position]) !== null;
  const leftUnconfirmed = cases.filter(draftOf).length - Number(hasDraft);
  let progress = `Case ${position + 1} of ${cases.length}; ${decided} decided`;
  if (leftUnconfirmed) progress += `; ${leftUnconfirmed} not confirmed`;
  else if (decided === cases.length && !hasDraft) progress += ". Now save the CSV.";
  byId("progress").textContent = progress;

  const isDecided = decisionOn(cases[position]) !== null;
  let state = isDecided ? "Decided" : "Open";
  if (hasDraft) state = isDecided ? "Changed, not confirmed" : "Not confirmed";
  byId("name").textContent = cases[position].id;
  byId("state").textContent = state;
  byId("state").classList.toggle("good", isDecided && !hasDraft);
  byId("why").textContent = card.why;
  targets.forEach(showTarget);
  byId("confirm").querySelector("kbd").hidden = active < targets.length - 1;
  byId("undo").disabled = !hasDraft && !isDecided && lastConfirmed() === undefined;
  byId("save").disabled = !decided && !leftUnconfirmed && !hasDraft;
  byId("saved").hidden = true;
}

// Built once, so that a class has the same key and place on every card.
function sectionFor(target, number) {
  const choice = (value, keyName, label, className = "") =>
    element("button", { type: "button", value, className, onclick: () => choose(number, value) }, keyName && key(keyName), text(label));
  const keys = keysOf(target);
  const choices = target.classes.map((name, place) => choice(name, keys[place], name));
  if (takesSeveral(target)) choices.push(choice(NO_LABELS, null, "None of these"));

  const field = element("input", { autocomplete: "off", inputMode: isAmount(target) ? "decimal" : "text" });
  field.setAttribute("list", `classes-${number}`);
  field.oninput = () => type(number, field.value);
  field.onfocus = () => number !== active && activate(number);
  const onsubmit = (event) => {
    event.preventDefault();
    onEnter();
  };
  return element(
    "section",
    { className: "target" },
    target.name && element("h2", {}),
    element("p", { className: "answer" }),
    element("div", { className: "choices" }, ...choices),
    element(
      "form",
      { onsubmit },
      element("label", {}, isAmount(target) ? "Type an amount " : "Type a class ", key("T"), field),
      element("datalist", { id: `classes-${number}` }, ...target.classes.map((value) => element("option", { value }))),
      choice(DONT_KNOW, "?", "Don't know", "dont-know"),
    ),
    element("p", { className: "given" }),
    element("p", { className: "objection", role: "alert" }),
  );
}

function onChangeInOtherTab(event) {
  if (event.key && !event.key.startsWith("nested-mil:decision")) return;
  const before = JSON.stringify(entries);
  loadEntries();
  if (JSON.stringify(entries) !== before) shownSince = performance.now();
  show();
}

function start() {
  const actions = {
    previous: NAMED_KEYS.ArrowLeft,
    next: NAMED_KEYS.ArrowRight,
    open: goToNextOpen,
    save,
    confirm: confirmCase,
    undo,
  };
  for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
  addEventListener("pointerdown", endBurst);
  // After a click with the mouse, Enter should go on, and not press that button again.
  addEventListener("click", (event) => event.detail && document.activeElement.closest("button")?.blur());
  addEventListener("keydown", onKey);
  addEventListener("storage", onChangeInOtherTab);
  addEventListener("beforeunload", (event) => (isUnsaved || cases.some(draftOf)) && event.preventDefault());
  byId("targets").append(...targets.map(sectionFor));
  byId("targets").classList.toggle("several", targets.length > 1);
  byId("case").hidden = false;
  goTo(inThisTab.get(PLACE) ?? inAllTabs.get(PLACE) ?? 0);
  shownSince = -Infinity;
}

document.title = `Review: ${review.source}`;
if (cases.length) {
  start();
} else {
  document.querySelector("header").hidden = true;
  byId("nothing").hidden = false;
}
