// The desk of a page that is a file. Its cases are in the page, and the browser keeps the decisions,
// for all tabs, until they are saved as reviewed.csv.

const readEmbeddedJson = (id) => JSON.parse(byId(id).textContent);
// Each case is stored under a key of its own, so that two tabs never undo each other's work.
const decisionOn = (aCase) => inAllTabs.get(`decision ${aCase.key}`);

class FileDesk {
  isBusy = false;
  #position; // Among the cases.
  #hasUnsavedDecisions = false;
  #confirmedPositions = []; // The cases confirmed in this tab, in order, for undo.

  /** Takes what page.py wrote. A case's card is read only when the case is shown. */
  constructor(review) {
    this.review = review;
    this.cases = review.cases;
    this.positionKey = `place ${this.cases.length} ${this.cases[0]?.key}`;
  }

  /** Shows the case at which the reviewer left the page. */
  start() {
    document.title = `Review: ${this.review.source}`;
    if (!this.cases.length) {
      document.querySelector("header").hidden = true;
      showView("nothing");
      return;
    }
    byId("save").hidden = false;
    byId("save").onclick = () => this.save();
    addEventListener("storage", (event) => this.#onChangeInOtherTab(event));
    addEventListener("beforeunload", (event) => {
      if (this.#hasUnsavedDecisions || this.cases.some(draftOf)) event.preventDefault();
    });
    this.#goTo(inThisTab.get(this.positionKey) ?? inAllTabs.get(this.positionKey) ?? 0);
    shownSince = -Infinity; // No key came before the first case.
  }

  /** Returns the decision on the case that is shown, or null. */
  decision() {
    return decisionOn(this.cases[this.#position]);
  }

  /** Stores a decision on the case that is shown, or removes it if given null. Then calls `onStored`. */
  decide(decision, onStored) {
    inAllTabs.set(`decision ${shownCase.key}`, decision);
    this.#hasUnsavedDecisions = true;
    if (decision) this.#confirmedPositions.push(this.#position);
    onStored();
  }

  move(step) {
    this.#goTo(this.#position + step);
  }

  /** Shows the next case that is undecided or has a draft, going round. Without one, it stays. */
  goToNextOpen() {
    for (let step = 1; step < this.cases.length; step++) {
      const next = (this.#position + step) % this.cases.length;
      if (decisionOn(this.cases[next]) === null || draftOf(this.cases[next]) !== null) {
        this.#goTo(next);
        return;
      }
    }
  }

  hasConfirmedAny() {
    return this.#lastConfirmedPosition() !== undefined;
  }

  goToLastConfirmed(onShown) {
    this.#goTo(this.#lastConfirmedPosition());
    onShown();
  }

  /** Returns the address of a photo's large form, if it has one. */
  largePicture(photo) {
    return photo.large;
  }

  drawProgress() {
    const hasDraft = draftOf(shownCase) !== null;
    const decidedCount = this.cases.filter(decisionOn).length;
    const draftCount = this.cases.filter(draftOf).length;
    const otherDraftCount = hasDraft ? draftCount - 1 : draftCount;

    let progress = `Case ${this.#position + 1} of ${this.cases.length}; ${decidedCount} decided`;
    if (otherDraftCount) progress += `; ${otherDraftCount} not confirmed`;
    else if (decidedCount === this.cases.length && !hasDraft) progress += ". Now save the CSV.";
    byId("progress").textContent = progress;
    byId("save").disabled = decidedCount === 0 && draftCount === 0;
    byId("saved").hidden = true;
  }

  /** Downloads the decisions, and says which cases have answers that are left out. */
  save() {
    const decidedCases = this.cases.filter(decisionOn);
    if (decidedCases.length) downloadTable(this.review.header, decidedCases);
    this.#hasUnsavedDecisions = false;
    redraw();

    const unconfirmedIds = this.cases.filter(draftOf).map((aCase) => aCase.id);
    const message = [`Saved ${decidedCases.length} of ${this.cases.length} cases.`];
    if (unconfirmedIds.length) {
      const ids = userText(unconfirmedIds.join(", "));
      message.push(" These have answers that are not confirmed, and so not in the file: ", ids, ".");
    }
    byId("saved").replaceChildren(...message);
    byId("saved").classList.toggle("bad", unconfirmedIds.length > 0);
    byId("saved").hidden = false;
  }

  /** Shows the case at a position, or the nearest one if there is none. */
  #goTo(wantedPosition) {
    this.#position = Math.max(0, Math.min(wantedPosition, this.cases.length - 1));
    inThisTab.set(this.positionKey, this.#position);
    inAllTabs.set(this.positionKey, this.#position);
    const { id, key, card: cardNumber } = this.cases[this.#position];
    showCase({ id, key, card: readEmbeddedJson(`case-${cardNumber}`), targets: this.review.targets });
  }

  /** Returns the position of the last case confirmed in this tab that is still decided, or undefined. */
  #lastConfirmedPosition() {
    return this.#confirmedPositions.findLast((position) => decisionOn(this.cases[position]) !== null);
  }

  /** Shows a decision that another tab has made. An event without a key means that all was cleared. */
  #onChangeInOtherTab(event) {
    if (event.key && !event.key.startsWith(`${STORAGE_PREFIX}decision`)) return;
    const entriesBefore = JSON.stringify(entries);
    loadEntries();
    if (JSON.stringify(entries) !== entriesBefore) shownSince = performance.now();
    redraw();
  }
}

/** Returns a text as in predictions.csv, where an apostrophe keeps a spreadsheet from running it. */
function textCell(text) {
  const looksLikeFormula = /^[=+\-@]./.test(text) && isNaN(text);
  return looksLikeFormula ? `'${text}` : text;
}

/** Returns an answer as a cell that neither a spreadsheet nor `records` can misread. */
function cellOf(answer, targetIndex) {
  if (!isAmount(targets[targetIndex])) return textCell(answer);
  // Three decimals could be taken for thousands.
  return /\.\d{3}$/.test(answer) ? `${answer}0` : answer;
}

function csvLine(cells) {
  return cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n";
}

/** Has the browser download reviewed.csv: the rows of saved_table.py, with the decisions added. */
function downloadTable(header, decidedCases) {
  const byteOrderMark = "\ufeff"; // It tells a spreadsheet that the file is UTF-8.
  const lines = [csvLine(header)];
  for (const aCase of decidedCases) {
    const { verdict, note, answers } = decisionOn(aCase);
    const decisionCells = [verdict, textCell(note), ...answers.map(cellOf)];
    for (const row of aCase.rows) lines.push(csvLine([...row, ...decisionCells]));
  }
  const file = new Blob([byteOrderMark, ...lines], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "reviewed.csv" }).click();
}
