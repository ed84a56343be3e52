// Drawing the case on the screen: its evidence, and then its answers.

const VIEWS = ["case", "nothing", "sign-in", "list", "weeks"];

/** Shows one of the page's views, and hides the others. */
function showView(shown) {
  for (const view of VIEWS) byId(view).hidden = view !== shown;
  byId("stepping").hidden = shown !== "case";
}

/** Returns a picture with its regions. A region is a label, and corners as shares of the sides. */
function framed(picture, alt, regions) {
  // One kind of box is named in the caption.
  const needsNames = new Set(card.photos.flatMap((photo) => photo.regions).map(([label]) => label)).size > 1;
  const boxes = regions.map(([label, corners], index) => {
    const [top, left, bottom, right] = corners;
    const name = needsNames ? element("span", { className: "region-name" }, userText(label)) : null;
    const box = element("div", { className: index % 2 ? "region second" : "region" }, name);
    box.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
    return box;
  });
  return element("span", { className: "frame" }, element("img", { src: picture, alt }), ...boxes);
}

function figure(picture, ...caption) {
  return element("figure", {}, picture, element("figcaption", {}, ...caption));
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
    const opening = photo.regions.length > 1 ? "The boxes are" : "The box is";
    caption.push(element("div", {}, `${opening} where the model looked for `, userText(labels), "."));
  }
  const onclick = () => openViewer(photo);
  const ariaLabel = `Open photo ${photo.number}`;
  const picture = framed(photo.picture, photo.name, photo.regions);
  let shown = figure(element("button", { className: "opens", ariaLabel, onclick }, picture), ...caption);
  shown.title = photo.name;
  if (photo.reused) {
    const earlierPicture = framed(photo.reused.picture, "", []);
    const earlier = figure(earlierPicture, "From the earlier case ", boldUserText(photo.reused.case));
    shown = element("div", { className: "pair" }, shown, earlier);
  }
  if (!photo.close_up) return [shown];
  return [shown, figure(framed(photo.close_up, "", []), "The box, close up")];
}

function figureOfSimilar(other) {
  const answers = element("div", {}, boldUserText(other.answers));
  return figure(framed(other.picture, "", []), "Case ", userText(other.case), answers);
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
  byId("similar").hidden = !card.similar.length;
  byId("similar-cases").replaceChildren(...card.similar.map(figureOfSimilar));
}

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
  if (remark.verdict === "cant_judge") return ["You can't judge the case, so it stays blank."];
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
  const isDecided = desk.decision() !== null;
  const hasDraft = draftOf(shownCase) !== null;
  byId("name").textContent = shownCase.id;
  byId("state").textContent = stateInWords(isDecided, hasDraft);
  byId("state").classList.toggle("good", isDecided && !hasDraft);
  byId("why").textContent = card.why;
  targets.forEach(drawTarget);
  for (const button of byId("verdicts").children) button.ariaPressed = String(button.value === remark.verdict);
  byId("not-learnt").hidden = remark.verdict !== "suspected_fraud";
  if (byId("note").value !== remark.note) byId("note").value = remark.note;
  // Enter confirms only from the last target.
  byId("confirm").querySelector("kbd").hidden = activeIndex < targets.length - 1;
  byId("undo").disabled = !hasDraft && !isDecided && !desk.hasConfirmedAny();
  desk.drawProgress();
}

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

/** Returns a target's section. A class has the same key and place on every card of a model. */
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

function buildSections() {
  byId("targets").replaceChildren(...targets.map(buildSection));
  byId("targets").classList.toggle("several", targets.length > 1);
}
