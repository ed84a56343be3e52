// Taking the reviewer's answers to the case on the screen.
//
// A target's answer is a text, DONT_KNOW, or null while nobody has given one. What is on the screen
// is a draft, which belongs to this tab. Confirming makes a decision of it: its `answers`, its
// `verdict` and its `note`. The `desk` keeps decisions, and says which case comes next. It is a
// FileDesk or a QueueDesk.
//
// `targetIndex` is always a position in `targets`.

const NO_LABELS = "(none)";
const LABEL_SEPARATOR = "|";
const DONT_KNOW = "";
const WORDS_FOR_DONT_KNOW = /^(\?+|unknown|(don['\u2019]?t|do not) know|n\/a)$/i;
// Keys that follow one another within this time are one word, or a double tap.
const PAUSE_MS = 400;
// Where an amount can be typed, a slow typist's word or number is waited for too.
const SLOW_PAUSE_MS = 900;
const NO_REMARK = { verdict: "answered", note: "" };

const isAmount = (target) => target.entry === "number";
const takesSeveralLabels = (target) => target.entry === "several_classes";
// Whether choosing an answer also confirms the case, since there is nothing else to give.
const oneChoiceDecides = () => targets.length === 1 && !takesSeveralLabels(targets[0]);

/** Returns the labels in an answer. There are none in DONT_KNOW, NO_LABELS or null. */
function labelsOf(answer) {
  return answer && answer !== NO_LABELS ? answer.split(LABEL_SEPARATOR) : [];
}

// The case on the screen.

let desk;
let shownCase = null; // Its `id`, its `card`, its `targets`, and the `key` under which its draft is kept.
let card;
let targets = [];
let entries; // For each target, its `answer` and what is `typed` in its field.
let remark; // The `verdict` and the `note`.
let activeIndex; // The target that the keys go to.
let shownSince = -Infinity; // When the case appeared, by performance.now().

const draftOf = (aCase) => inThisTab.get(`draft ${aCase.key}`);

/** Returns the model's labels for a target, or null. An amount is never offered: it must be typed. */
function suggestionFor(targetIndex) {
  if (isAmount(targets[targetIndex])) return null;
  return card.targets[targetIndex].answer[0] || null;
}

/** Returns what the screen has if nothing is drafted: the case's decision, or else a suggestion. */
function screenWithoutDraft() {
  const decision = desk.decision();
  const undrafted = targets.map((target, targetIndex) => {
    // Beside other targets, the model's class is an answer only once the reviewer agrees with it.
    const suggested = targets.length === 1 ? suggestionFor(targetIndex) : null;
    const answer = decision?.answers[targetIndex] ?? suggested;
    const typed = isAmount(target) ? (answer ?? "") : "";
    return { answer, typed };
  });
  const { verdict, note } = decision ?? NO_REMARK;
  return { entries: undrafted, remark: { verdict, note } };
}

function loadEntries() {
  ({ entries, remark } = draftOf(shownCase) ?? screenWithoutDraft());
}

/** Stores what is on the screen as a draft, if it differs from the usual. */
function storeDraft() {
  shownSince = -Infinity; // Whoever answers has seen the case.
  const screen = { entries, remark };
  const isDraft = JSON.stringify(screen) !== JSON.stringify(screenWithoutDraft());
  inThisTab.set(`draft ${shownCase.key}`, isDraft ? screen : null);
}

function setEntry(targetIndex, entry) {
  entries = entries.with(targetIndex, entry);
  storeDraft();
}

function setRemark(change) {
  remark = { ...remark, ...change };
  storeDraft();
  redraw();
}

/** Marks the case "cant_judge" or "suspected_fraud", or takes that mark off. */
function toggleVerdict(verdict) {
  setRemark({ verdict: remark.verdict === verdict ? NO_REMARK.verdict : verdict });
}

/** Shows a case that the desk has turned to. */
function showCase(aCase) {
  const hasOtherTargets = JSON.stringify(aCase.targets) !== JSON.stringify(targets);
  shownCase = aCase;
  ({ card, targets } = aCase);
  if (hasOtherTargets) buildSections();
  activeIndex = 0;
  shownSince = performance.now();
  loadEntries();
  leaveField();
  showView("case");
  drawEvidence();
  redraw();
  scrollTo(0, 0);
}

/** Whether the case has been shown for so long that a key can't be the rest of a double tap. */
function hasBeenSeen() {
  return !desk.isBusy && performance.now() - shownSince >= PAUSE_MS;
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
  if (oneChoiceDecides() && !hasBeenSeen()) return;
  const togglesLabel = takesSeveralLabels(targets[targetIndex]) && choice !== DONT_KNOW && choice !== NO_LABELS;
  const answer = togglesLabel ? withLabelToggled(targetIndex, choice) : choice;
  setEntry(targetIndex, { answer, typed: "" });
  activeIndex = targetIndex;
  leaveField();
  if (oneChoiceDecides()) confirmCase();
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

/** Makes the screen the case's decision, and goes on. An unanswered target stays blank. */
function confirmCase() {
  if (!hasBeenSeen()) return;
  for (const targetIndex of targets.keys()) {
    if (!acceptTyped(targetIndex)) return;
  }
  if (remark.verdict === NO_REMARK.verdict && entries.every(({ answer }) => answer === null)) {
    showObjection(activeIndex, "Give an answer first, or choose Don't know.");
    return;
  }
  const cannotJudge = remark.verdict === "cant_judge";
  const answers = entries.map(({ answer }) => (cannotJudge ? DONT_KNOW : (answer ?? DONT_KNOW)));
  desk.decide({ answers, verdict: remark.verdict, note: remark.note.trim() }, () => {
    dropDraft();
    shownSince = performance.now();
    redraw();
    desk.goToNextOpen();
  });
}

function dropDraft() {
  inThisTab.set(`draft ${shownCase.key}`, null);
  loadEntries();
  activeIndex = 0;
  leaveField();
}

/** Takes back this case's draft, or else its decision, or else the decision that led here. */
function undo() {
  if (desk.isBusy) return;
  const startAfresh = () => {
    dropDraft();
    redraw();
  };
  if (draftOf(shownCase)) {
    startAfresh();
  } else if (desk.decision()) {
    desk.decide(null, startAfresh);
  } else if (desk.hasConfirmedAny()) {
    desk.goToLastConfirmed(reopenAsDraft);
  }
}

/** Takes back the case's decision, and leaves it on the screen, to be changed or confirmed again. */
function reopenAsDraft() {
  const undone = { entries, remark };
  desk.decide(null, () => {
    ({ entries, remark } = undone);
    storeDraft();
    redraw();
  });
}
