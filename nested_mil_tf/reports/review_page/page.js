"use strict";
// The review page's script: it shows a case at a time, takes the reviewer's answers, and saves them.
//
// A target's answer is a text, DONT_KNOW, or null while nobody has given one. Answers on the screen
// are a draft, which belongs to this tab. Confirming copies them into a decision, which all tabs
// share. Only decisions are saved.
//
// `targetIndex` is always a position in `targets`. Users' text only ever enters the page as text nodes.

const NO_LABELS = "(none)";
const LABEL_SEPARATOR = "|";
const DONT_KNOW = "";
const WORDS_FOR_DONT_KNOW = /^(\?+|unknown|(don['\u2019]?t|do not) know|n\/a)$/i;
// Keys that follow one another within this time are one word, or a double tap.
const PAUSE_MS = 400;
// Where an amount can be typed, a slow typist's word or number is waited for too.
const SLOW_PAUSE_MS = 900;
const STORAGE_PREFIX = "nested-mil:";

const byId = (id) => document.getElementById(id);
const readEmbeddedJson = (id) => JSON.parse(byId(id).textContent);

// What page.py wrote. A case's card, from cards.py, is read only when the case is shown.
const review = readEmbeddedJson("review");
const { cases, targets } = review;

const isAmount = (target) => target.entry === "number";
const takesSeveralLabels = (target) => target.entry === "several_classes";
// Whether choosing an answer also confirms the case, since there is nothing else to give.
const oneChoiceDecides = targets.length === 1 && !takesSeveralLabels(targets[0]);

/** Returns the labels in an answer. There are none in DONT_KNOW, NO_LABELS or null. */
function labelsOf(answer) {
  return answer && answer !== NO_LABELS ? answer.split(LABEL_SEPARATOR) : [];
}

// What the browser keeps.

/**
 * Returns `get` and `set` for JSON values in localStorage or sessionStorage. Setting null removes.
 * If the browser refuses to store a value, it is kept in memory, and the page shows a warning.
 */
function openStore(storageName) {
  const refused = new Map();
  return {
    get(name) {
      if (refused.has(name)) return refused.get(name);
      try {
        return JSON.parse(window[storageName].getItem(STORAGE_PREFIX + name));
      } catch {
        return null;
      }
    },
    set(name, value) {
      try {
        if (value === null) window[storageName].removeItem(STORAGE_PREFIX + name);
        else window[storageName].setItem(STORAGE_PREFIX + name, JSON.stringify(value));
      } catch {
        refused.set(name, value);
        byId("unkept").hidden = false;
      }
    },
  };
}
const inAllTabs = openStore("localStorage");
const inThisTab = openStore("sessionStorage");

// The name under which the position in this page is stored.
const POSITION_KEY = `place ${cases.length} ${cases[0]?.key}`;
// Each case is stored under a key of its own, so that two tabs never undo each other's work.
const decisionOn = (aCase) => inAllTabs.get(`decision ${aCase.key}`);
const draftOf = (aCase) => inThisTab.get(`draft ${aCase.key}`);
const isOpen = (aCase) => decisionOn(aCase) === null || draftOf(aCase) !== null;

// The case on the screen.

let position; // In `cases`.
let card;
let entries; // For each target, its `answer` and what is `typed` in its field.
let activeIndex; // The target that the keys go to.
let shownSince = -Infinity; // When the case appeared, by performance.now().
let hasUnsavedDecisions = false;
const confirmedPositions = []; // The cases confirmed in this tab, in order, for undo.

/** Returns the model's labels for a target, or null. An amount is never offered: it must be typed. */
function suggestionFor(targetIndex) {
  if (isAmount(targets[targetIndex])) return null;
  return card.targets[targetIndex].answer[0] || null;
}

/** Returns the entries that the case has if nothing is drafted: its decision, or else a suggestion. */
function entriesWithoutDraft() {
  const decision = decisionOn(cases[position]);
  return targets.map((target, targetIndex) => {
    // Beside other targets, the model's class is an answer only once the reviewer agrees with it.
    const suggested = targets.length === 1 ? suggestionFor(targetIndex) : null;
    const answer = decision?.[targetIndex] ?? suggested;
    const typed = isAmount(target) ? (answer ?? "") : "";
    return { answer, typed };
  });
}

function loadEntries() {
  entries = draftOf(cases[position]) ?? entriesWithoutDraft();
}

/** Changes one target's entry, and stores the entries as a draft if they differ from the usual. */
function setEntry(targetIndex, entry) {
  entries = entries.with(targetIndex, entry);
  shownSince = -Infinity; // Whoever answers has seen the case.
  const isDraft = JSON.stringify(entries) !== JSON.stringify(entriesWithoutDraft());
  inThisTab.set(`draft ${cases[position].key}`, isDraft ? entries : null);
}

/** Shows the case at a position, or the nearest one if there is none. */
function goTo(wantedPosition) {
  position = Math.max(0, Math.min(wantedPosition, cases.length - 1));
  inThisTab.set(POSITION_KEY, position);
  inAllTabs.set(POSITION_KEY, position);
  card = readEmbeddedJson(`case-${cases[position].card}`);
  activeIndex = 0;
  shownSince = performance.now();
  loadEntries();
  leaveField();
  drawEvidence();
  redraw();
  scrollTo(0, 0);
}

/** Shows the next case that is undecided or has a draft, going round. Without one, it stays. */
function goToNextOpen() {
  for (let step = 1; step < cases.length; step++) {
    const next = (position + step) % cases.length;
    if (isOpen(cases[next])) {
      goTo(next);
      return;
    }
  }
  redraw();
}

/** Whether the case has been shown for so long that a key can't be the rest of a double tap. */
function hasBeenSeen() {
  return performance.now() - shownSince >= PAUSE_MS;
}

/** Makes a target the one that the keys go to. The index may be one past either end. */
function activate(targetIndex) {
  activeIndex = (targetIndex + targets.length) % targets.length;
  redraw();
  sectionOf(activeIndex).scrollIntoView({ block: "nearest" });
}

// Reading what is typed. Each reader returns either an `answer` or an `objection`.

/** Reads an amount with either kind of decimal point, and returns it in plain digits. */
function readAmount(typed) {
  if (WORDS_FOR_DONT_KNOW.test(typed)) return { answer: DONT_KNOW };
  const spaceOrApostropheBeforeThousands = /(?<=\d)[\s'\u2019](?=\d{3}(\D|$))/g;
  const digits = typed.replace(spaceOrApostropheBeforeThousands, "").replace("\u2212", "-");
  // 1.200 and 1,200 are each over a thousand in some countries, and under two in others.
  const ambiguous = digits.match(/^(-?[1-9]\d{0,2})[.,](\d{3})$/);
  if (ambiguous) {
    const [, before, after] = ambiguous;
    return { objection: `${typed} may mean two amounts. Type ${before}${after} or ${before}.${after}0.` };
  }
  if (/^-?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?$/.test(digits)) {
    return { answer: digits.replaceAll(",", "") }; // Such as 1,250.50.
  }
  if (/^-?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?$/.test(digits)) {
    return { answer: digits.replaceAll(".", "").replace(",", ".") }; // Such as 1.250,50.
  }
  return { objection: "Type an amount in digits, such as 1250.50, or choose Don't know." };
}

/** Reads a class, and returns the target's whole answer with it. A new class must be confirmed. */
function readClass(targetIndex, typed) {
  const { classes } = targets[targetIndex];
  const knownClass = classes.find((name) => name.toLowerCase() === typed.toLowerCase());
  if (!knownClass) {
    if (WORDS_FOR_DONT_KNOW.test(typed)) return { answer: DONT_KNOW };
    if (typed.includes(LABEL_SEPARATOR) || typed === NO_LABELS) return { objection: "Type one class." };
    // A number, where no class is one, was likely meant for another target's field.
    const amountTarget = targets.find(isAmount);
    if (amountTarget && readAmount(typed).answer && classes.every(isNaN)) {
      return { objection: `${typed} is no class. To give ${amountTarget.name}, press Escape and go to its field.` };
    }
    if (!confirm(`Add the new class "${typed}"?`)) return { objection: "That class was not added." };
  }
  const label = knownClass ?? typed;
  if (!takesSeveralLabels(targets[targetIndex])) return { answer: label };
  const { answer } = entries[targetIndex];
  return { answer: labelsOf(answer).includes(label) ? answer : withLabelToggled(targetIndex, label) };
}

// Answering.

/** Returns a target's answer with a label added, or taken away if it has it, in the classes' order. */
function withLabelToggled(targetIndex, label) {
  const labels = new Set(labelsOf(entries[targetIndex].answer));
  if (labels.has(label)) labels.delete(label);
  else labels.add(label);
  const knownThenNew = [...new Set([...targets[targetIndex].classes, ...labels])];
  return knownThenNew.filter((name) => labels.has(name)).join(LABEL_SEPARATOR) || NO_LABELS;
}

/** Takes a class, NO_LABELS or DONT_KNOW that was chosen by its button or its key. */
function choose(targetIndex, choice) {
  if (oneChoiceDecides && !hasBeenSeen()) return;
  const togglesLabel = takesSeveralLabels(targets[targetIndex]) && choice !== DONT_KNOW && choice !== NO_LABELS;
  const answer = togglesLabel ? withLabelToggled(targetIndex, choice) : choice;
  setEntry(targetIndex, { answer, typed: "" });
  activeIndex = targetIndex;
  leaveField();
  if (oneChoiceDecides) confirmCase();
  else redraw();
}

/** Takes the text of a target's field. An amount is an answer at once, and a class after Enter. */
function setTyped(targetIndex, typed) {
  let { answer } = entries[targetIndex];
  if (isAmount(targets[targetIndex])) answer = readAmount(typed.trim()).answer ?? null;
  setEntry(targetIndex, { answer, typed });
  redraw();
}

/** Makes an answer of any text in a target's field. Returns false if it shows an objection instead. */
function acceptTyped(targetIndex) {
  const typed = entries[targetIndex].typed.trim();
  if (!typed) return true;
  const isAmountField = isAmount(targets[targetIndex]);
  const { answer, objection } = isAmountField ? readAmount(typed) : readClass(targetIndex, typed);
  if (objection) {
    showObjection(targetIndex, objection);
    fieldOf(targetIndex).focus();
    return false;
  }
  setEntry(targetIndex, { answer, typed: isAmountField ? answer : "" });
  return true;
}

/** Takes the active target's text, or else the model's answer, and goes on to the next or confirms. */
function onEnter() {
  if (!hasBeenSeen()) return;
  // After a label is typed, the target stays active, since more may follow.
  const addsLabel = takesSeveralLabels(targets[activeIndex]) && entries[activeIndex].typed.trim() !== "";
  if (!acceptTyped(activeIndex)) return;
  const suggestion = suggestionFor(activeIndex);
  if (entries[activeIndex].answer === null && suggestion) {
    setEntry(activeIndex, { answer: suggestion, typed: "" });
  }
  leaveField();
  if (addsLabel) redraw();
  else if (activeIndex < targets.length - 1) activate(activeIndex + 1);
  else confirmCase();
}

/** Makes the entries the case's decision, and goes on. An unanswered target stays blank. */
function confirmCase() {
  if (!hasBeenSeen()) return;
  for (const targetIndex of targets.keys()) {
    if (!acceptTyped(targetIndex)) return;
  }
  if (entries.every(({ answer }) => answer === null)) {
    showObjection(activeIndex, "Give an answer first, or choose Don't know.");
    return;
  }
  confirmedPositions.push(position);
  setDecision(entries.map(({ answer }) => answer ?? DONT_KNOW));
  shownSince = performance.now();
  goToNextOpen();
}

/** Stores an answer a target as the case's decision, or removes the decision if given null. */
function setDecision(answers) {
  inAllTabs.set(`decision ${cases[position].key}`, answers);
  hasUnsavedDecisions = true;
  dropDraft();
}

function dropDraft() {
  inThisTab.set(`draft ${cases[position].key}`, null);
  loadEntries();
  activeIndex = 0;
  leaveField();
}

/** Returns the position of the last case confirmed in this tab that is still decided, or undefined. */
function lastConfirmedPosition() {
  return confirmedPositions.findLast((confirmed) => decisionOn(cases[confirmed]) !== null);
}

/** Takes back this case's draft, or else its decision, or else the decision that led here. */
function undo() {
  if (draftOf(cases[position])) {
    dropDraft();
  } else if (decisionOn(cases[position])) {
    setDecision(null);
  } else if (lastConfirmedPosition() !== undefined) {
    goTo(lastConfirmedPosition());
    // Its answers stay on the screen, to be changed or confirmed again.
    const undoneEntries = entries;
    setDecision(null);
    undoneEntries.forEach((entry, targetIndex) => setEntry(targetIndex, entry));
  }
  redraw();
}

// Saving.

/** Returns an answer as a cell that neither a spreadsheet nor `records` can misread. */
function cellOf(answer, targetIndex) {
  if (isAmount(targets[targetIndex])) {
    // Three decimals could be taken for thousands.
    return /\.\d{3}$/.test(answer) ? `${answer}0` : answer;
  }
  // As in predictions.csv, an apostrophe keeps a spreadsheet from running text as a formula.
  const looksLikeFormula = /^[=+\-@]./.test(answer) && isNaN(answer);
  return looksLikeFormula ? `'${answer}` : answer;
}

function csvLine(cells) {
  return cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n";
}

/** Has the browser download reviewed.csv: the rows of saved_table.py, with the decisions added. */
function downloadTable(decidedCases) {
  const byteOrderMark = "\ufeff"; // It tells a spreadsheet that the file is UTF-8.
  const lines = [csvLine(review.header)];
  for (const aCase of decidedCases) {
    const decisionCells = decisionOn(aCase).map(cellOf);
    for (const row of aCase.rows) lines.push(csvLine([...row, ...decisionCells]));
  }
  const file = new Blob([byteOrderMark, ...lines], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "reviewed.csv" }).click();
}

/** Downloads the decisions, and says which cases have answers that are left out. */
function save() {
  const decidedCases = cases.filter(decisionOn);
  if (decidedCases.length) downloadTable(decidedCases);
  hasUnsavedDecisions = false;
  redraw();

  const unconfirmedIds = cases.filter(draftOf).map((aCase) => aCase.id);
  const message = [`Saved ${decidedCases.length} of ${cases.length} cases.`];
  if (unconfirmedIds.length) {
    const ids = userText(unconfirmedIds.join(", "));
    message.push(" These have answers that are not confirmed, and so not in the file: ", ids, ".");
  }
  byId("saved").replaceChildren(...message);
  byId("saved").classList.toggle("bad", unconfirmedIds.length > 0);
  byId("saved").hidden = false;
}

// The keyboard. Outside a field, a character may be a command, a class's key, or the start of a word
// or an amount. What follows it before the next pause tells which.

const COMMANDS = { n: goToNextOpen, s: save, u: undo };
const MOST_CLASS_KEYS = 9;
// The characters since the last pause, or null. It has what was `typed`, the time of the last key,
// a `timer`, and either a `command` to run at the pause or the `entryBefore` a class was chosen.
let burst = null;

/**
 * Returns the keys of a target's first classes. A key must not be one number and choose another.
 * So a class of one digit is its own key, and other numbered classes have none and are typed.
 */
function classKeysOf({ classes }) {
  if (classes.every((name) => /^\d$/.test(name))) return classes;
  if (classes.some((name) => /^-?\d/.test(name))) return [];
  return classes.slice(0, MOST_CLASS_KEYS).map((_, index) => String(index + 1));
}

/** Returns the active target's class that has this key, or undefined. */
function classWithKey(character) {
  const target = targets[activeIndex];
  return target.classes[classKeysOf(target).indexOf(character)];
}

/** Ends the burst, if there is one, and runs any command that it held back. */
function endBurst() {
  if (!burst) return;
  const { timer, command } = burst;
  clearTimeout(timer);
  burst = null;
  command?.();
}

/** Starts or extends the burst, which ends by itself after a pause. */
function waitForPause(burstSoFar) {
  clearTimeout(burst?.timer);
  const pause = targets.some(isAmount) ? SLOW_PAUSE_MS : PAUSE_MS;
  burst = { ...burstSoFar, lastKeyTime: performance.now(), timer: setTimeout(endBurst, pause) };
}

/** Drops the burst without running its command, and goes on typing in the active target's field. */
function startTyping(typed) {
  clearTimeout(burst?.timer);
  burst = null;
  setTyped(activeIndex, typed);
  fieldOf(activeIndex).focus();
}

/** Handles a character that comes after a pause. */
function onFirstCharacter(character) {
  const command = COMMANDS[character.toLowerCase()];
  const choice = character === "?" ? DONT_KNOW : classWithKey(character);
  if (command) {
    // It waits, since this may be the first letter of a word such as "unknown".
    waitForPause({ typed: character, command });
  } else if (character.toLowerCase() === "t") {
    fieldOf(activeIndex).select();
    fieldOf(activeIndex).focus();
  } else if (choice !== undefined) {
    waitForPause({ typed: character, entryBefore: entries[activeIndex] });
    choose(activeIndex, choice);
  } else {
    startTyping(character);
  }
}

/** Handles a character in a burst, which may show that the earlier ones began a word or an amount. */
function onLaterCharacter(character) {
  const { command, entryBefore, lastKeyTime } = burst;
  const typed = burst.typed + character;
  const isQuick = performance.now() - lastKeyTime < PAUSE_MS;
  const isClassKey = classWithKey(character) !== undefined;
  const startAfresh = () => {
    endBurst();
    onFirstCharacter(character);
  };

  if (command) {
    const repeatsCommand = COMMANDS[character.toLowerCase()] === command;
    const isSlowChoice = isClassKey && !isQuick;
    if (repeatsCommand || isSlowChoice) startAfresh();
    else startTyping(typed);
    return;
  }
  // The burst began with a choice.
  const mayBeAmount = isQuick && targets.some(isAmount);
  if (oneChoiceDecides) {
    waitForPause(burst); // The first key decided its case. The others are not meant for this one.
  } else if (isClassKey && !mayBeAmount) {
    waitForPause({ ...burst, typed });
    choose(activeIndex, classWithKey(character));
  } else if (isQuick || /[\d.,]/.test(character)) {
    // It is a word or an amount, so its first characters chose nothing.
    setEntry(activeIndex, entryBefore);
    startTyping(typed);
  } else {
    startAfresh();
  }
}

/** Handles the keys that leave a field. The field itself takes all others. */
function onKeyInField(event) {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (event.key === "Escape") {
    leaveField();
    setTyped(activeIndex, "");
  } else if (step && isAmount(targets[activeIndex])) {
    // In a class's field, these keys move through its list of names.
    leaveField();
    activate(activeIndex + step);
  }
}

const NAMED_KEYS = {
  Enter: onEnter,
  ArrowLeft: () => goTo(position - 1),
  ArrowRight: () => goTo(position + 1),
  ArrowUp: () => activate(activeIndex - 1),
  ArrowDown: () => activate(activeIndex + 1),
};

/** Whether a key outside a field is left to the browser: a shortcut, a button's press or scrolling. */
function isForBrowser(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const pressesButton = event.key === "Enter" && event.target.matches("button");
  const scrolls = targets.length === 1 && ["ArrowUp", "ArrowDown"].includes(event.key);
  return hasModifier || pressesButton || scrolls || event.key === " ";
}

function onKey(event) {
  if (event.repeat && event.key === "Enter") {
    event.preventDefault(); // A key that is held down would confirm cases unseen.
    return;
  }
  if (event.target.matches("input")) {
    onKeyInField(event);
    return;
  }
  if (isForBrowser(event)) return;
  const isNewCharacter = event.key.length <= 1 && !event.repeat;
  if (NAMED_KEYS[event.key]) {
    endBurst();
    NAMED_KEYS[event.key]();
  } else if (!isNewCharacter) {
    return;
  } else if (burst) {
    onLaterCharacter(event.key);
  } else {
    onFirstCharacter(event.key);
  }
  event.preventDefault();
}

// Making and finding elements.

/** Returns a new element. A child is an element or a text, and an empty or null one is left out. */
function element(tagName, properties, ...children) {
  const created = Object.assign(document.createElement(tagName), properties);
  created.append(...children.filter(Boolean));
  return created;
}

// <bdi> keeps right-to-left text from reordering the sentence around it.
const userText = (text) => element("bdi", {}, text);
const boldUserText = (text) => element("strong", {}, userText(text));
const tag = (text, tone = "") => element("span", { className: `tag ${tone}` }, text);
const keyCap = (name) => element("kbd", {}, name);

const sectionOf = (targetIndex) => byId("targets").children[targetIndex];
const partOf = (targetIndex, selector) => sectionOf(targetIndex).querySelector(selector);
const fieldOf = (targetIndex) => partOf(targetIndex, "input");
const leaveField = () => document.activeElement.closest("input")?.blur();

// Drawing the evidence.

/** Returns a picture with its caption. A region is a label, and corners as shares of the sides. */
function figure(picture, alt, regions, ...caption) {
  const boxes = regions.map(([, corners]) => {
    const [top, left, bottom, right] = corners;
    const box = element("div", { className: "region" });
    box.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
    return box;
  });
  const frame = element("div", { className: "frame" }, element("img", { src: picture, alt }), ...boxes);
  return element("figure", {}, frame, element("figcaption", {}, ...caption));
}

/** Returns the tags of a photo or a column, each after a space. */
function tagsOf(input) {
  const tags = [];
  if (input.odd) tags.push(" ", tag("Unlike any in training", "caution"));
  if (input.weighed_most) tags.push(" ", tag("Weighed most"));
  return tags;
}

/** Returns the elements of one photo: itself, beside any photo that it copies, and any close-up. */
function figuresOf(photo) {
  const caption = [`Photo ${photo.number}`];
  if (photo.view) caption.push(", ", userText(photo.view));
  caption.push(...tagsOf(photo));
  if (photo.regions.length) {
    const labels = photo.regions.map(([label]) => label).join(", ");
    caption.push(element("div", {}, "The box is where the model looked for ", userText(labels), "."));
  }
  let shown = figure(photo.picture, photo.name, photo.regions, ...caption);
  shown.title = photo.name;
  if (photo.reused) {
    const earlier = figure(photo.reused.picture, "", [], "From the earlier case ", boldUserText(photo.reused.case));
    shown = element("div", { className: "pair" }, shown, earlier);
  }
  if (!photo.close_up) return [shown];
  return [shown, figure(photo.close_up, "", [], "The box, close up")];
}

function rowOf(column) {
  const name = element("th", { scope: "row" }, userText(column.name));
  const cell = element("td", {}, userText(column.text), ...tagsOf(column));
  return element("tr", {}, name, cell);
}

/** Draws the case's photos and columns, and remarks on the photos that it lacks. */
function drawEvidence() {
  byId("photos").replaceChildren(...card.photos.flatMap(figuresOf));
  byId("columns").replaceChildren(...card.columns.map(rowOf));
  const remark = (...parts) => element("li", {}, ...parts);
  const remarks = card.rejected.map(([name, reason]) => remark(userText(name), ` could not be used: ${reason}.`));
  if (card.photos.length < card.photo_count) {
    remarks.push(remark(`${card.photos.length} of ${card.photo_count} photos are shown.`));
  }
  if (card.ask_for) {
    remarks.push(remark("If you ask for another photo, the view ", userText(card.ask_for), " would help most."));
  }
  byId("remarks").replaceChildren(...remarks);
}

// Drawing the answers.

const formatAmount = (amount) => amount.toLocaleString("en", { maximumSignificantDigits: 4 });
const formatLabels = (answer) => labelsOf(answer).join(", ") || "none of the labels";

/** Returns the parts of a sentence with the model's answer, or none if the card has no answer. */
function describeModelAnswer(targetIndex) {
  const [answer, low, high] = card.targets[targetIndex].answer;
  if (answer === undefined || answer === "") return [];
  if (!isAmount(targets[targetIndex])) return ["The model says ", boldUserText(formatLabels(answer)), "."];
  const interval = `, and likely between ${formatAmount(low)} and ${formatAmount(high)}.`;
  return ["The model says ", boldUserText(formatAmount(answer)), interval];
}

/** Returns the parts of a sentence on what confirming would save for a target. */
function describeEntry(targetIndex) {
  const { answer, typed } = entries[targetIndex];
  if (answer === DONT_KNOW) return ["You don't know, so it stays blank."];
  if (answer) {
    const text = isAmount(targets[targetIndex]) ? answer : formatLabels(answer);
    return ["Your answer: ", boldUserText(text)];
  }
  if (typed.trim()) return ["Not an answer yet."];
  const parts = ["Not answered, so it stays blank."];
  if (targetIndex === activeIndex && suggestionFor(targetIndex)) {
    parts.push(" ", element("span", { className: "hint" }, keyCap("Enter"), " agrees with the model."));
  }
  return parts;
}

/** Brings a target's section up to date with the card and the entry. */
function drawTarget(target, targetIndex) {
  const { answer, typed } = entries[targetIndex];
  const doubtTag = card.targets[targetIndex].in_doubt ? tag("In doubt", "caution") : "";
  partOf(targetIndex, "h2")?.replaceChildren(userText(target.name), " ", doubtTag);
  partOf(targetIndex, ".answer").replaceChildren(...describeModelAnswer(targetIndex));
  partOf(targetIndex, ".given").replaceChildren(...describeEntry(targetIndex));
  partOf(targetIndex, ".objection").textContent = "";
  for (const button of partOf(targetIndex, ".choices").children) {
    button.ariaPressed = String(answer === button.value || labelsOf(answer).includes(button.value));
  }
  partOf(targetIndex, ".dont-know").ariaPressed = String(answer === DONT_KNOW);
  // Setting the same text again would move the cursor.
  if (fieldOf(targetIndex).value !== typed) fieldOf(targetIndex).value = typed;
  sectionOf(targetIndex).classList.toggle("active", targetIndex === activeIndex);
}

/** Shows, until the next redraw, why a target's answer was not taken. */
function showObjection(targetIndex, objection) {
  activate(targetIndex);
  partOf(targetIndex, ".objection").textContent = objection;
}

function stateInWords(isDecided, hasDraft) {
  if (hasDraft) return isDecided ? "Changed, not confirmed" : "Not confirmed";
  return isDecided ? "Decided" : "Open";
}

/** Brings everything but the evidence up to date. */
function redraw() {
  const isDecided = decisionOn(cases[position]) !== null;
  const hasDraft = draftOf(cases[position]) !== null;
  const decidedCount = cases.filter(decisionOn).length;
  const draftCount = cases.filter(draftOf).length;
  const otherDraftCount = hasDraft ? draftCount - 1 : draftCount;

  let progress = `Case ${position + 1} of ${cases.length}; ${decidedCount} decided`;
  if (otherDraftCount) progress += `; ${otherDraftCount} not confirmed`;
  else if (decidedCount === cases.length && !hasDraft) progress += ". Now save the CSV.";
  byId("progress").textContent = progress;

  byId("name").textContent = cases[position].id;
  byId("state").textContent = stateInWords(isDecided, hasDraft);
  byId("state").classList.toggle("good", isDecided && !hasDraft);
  byId("why").textContent = card.why;
  targets.forEach(drawTarget);
  // Enter confirms only from the last target.
  byId("confirm").querySelector("kbd").hidden = activeIndex < targets.length - 1;
  byId("undo").disabled = !hasDraft && !isDecided && lastConfirmedPosition() === undefined;
  byId("save").disabled = decidedCount === 0 && draftCount === 0;
  byId("saved").hidden = true;
}

// Starting.

/** Returns a button that chooses an answer for a target, and shows its key if it has one. */
function choiceButton(targetIndex, { answer, label, key, className = "" }) {
  const onclick = () => choose(targetIndex, answer);
  const shownKey = key ? keyCap(key) : null;
  return element("button", { type: "button", value: answer, className, onclick }, shownKey, userText(label));
}

/** Returns the form in which a target's answer is typed, with its button for "Don't know". */
function typingForm(target, targetIndex) {
  const listId = `classes-${targetIndex}`;
  const field = element("input", { autocomplete: "off", inputMode: isAmount(target) ? "decimal" : "text" });
  field.setAttribute("list", listId);
  field.oninput = () => setTyped(targetIndex, field.value);
  field.onfocus = () => {
    if (targetIndex !== activeIndex) activate(targetIndex);
  };
  const onsubmit = (event) => {
    event.preventDefault();
    onEnter();
  };
  return element(
    "form",
    { onsubmit },
    element("label", {}, isAmount(target) ? "Type an amount " : "Type a class ", keyCap("T"), field),
    element("datalist", { id: listId }, ...target.classes.map((value) => element("option", { value }))),
    choiceButton(targetIndex, { answer: DONT_KNOW, label: "Don't know", key: "?", className: "dont-know" }),
  );
}

/** Returns a target's section. It is built once, so a class has the same key and place on every card. */
function buildSection(target, targetIndex) {
  const keys = classKeysOf(target);
  const buttons = target.classes.map((name, index) =>
    choiceButton(targetIndex, { answer: name, label: name, key: keys[index] }),
  );
  if (takesSeveralLabels(target)) {
    buttons.push(choiceButton(targetIndex, { answer: NO_LABELS, label: "None of these" }));
  }
  return element(
    "section",
    { className: "target" },
    target.name ? element("h2", {}) : null,
    element("p", { className: "answer" }),
    element("div", { className: "choices" }, ...buttons),
    typingForm(target, targetIndex),
    element("p", { className: "given" }),
    element("p", { className: "objection", role: "alert" }),
  );
}

/** Shows a decision that another tab has made. An event without a key means that all was cleared. */
function onChangeInOtherTab(event) {
  if (event.key && !event.key.startsWith(`${STORAGE_PREFIX}decision`)) return;
  const entriesBefore = JSON.stringify(entries);
  loadEntries();
  if (JSON.stringify(entries) !== entriesBefore) shownSince = performance.now();
  redraw();
}

/** After a click with the mouse, lets Enter go on, and not press that button again. */
function onClick(event) {
  const isFromMouse = event.detail > 0;
  if (isFromMouse) document.activeElement.closest("button")?.blur();
}

/** Has the browser ask before it leaves a page with unsaved work. */
function onLeaving(event) {
  if (hasUnsavedDecisions || cases.some(draftOf)) event.preventDefault();
}

/** Wires up the page, and shows the case at which the reviewer left it. */
function start() {
  byId("previous").onclick = NAMED_KEYS.ArrowLeft;
  byId("next").onclick = NAMED_KEYS.ArrowRight;
  byId("open").onclick = goToNextOpen;
  byId("save").onclick = save;
  byId("confirm").onclick = confirmCase;
  byId("undo").onclick = undo;
  addEventListener("pointerdown", endBurst);
  addEventListener("click", onClick);
  addEventListener("keydown", onKey);
  addEventListener("storage", onChangeInOtherTab);
  addEventListener("beforeunload", onLeaving);
  byId("targets").append(...targets.map(buildSection));
  byId("targets").classList.toggle("several", targets.length > 1);
  byId("case").hidden = false;
  goTo(inThisTab.get(POSITION_KEY) ?? inAllTabs.get(POSITION_KEY) ?? 0);
  shownSince = -Infinity; // No key came before the first case.
}

document.title = `Review: ${review.source}`;
if (cases.length) {
  start();
} else {
  document.querySelector("header").hidden = true;
  byId("nothing").hidden = false;
}
