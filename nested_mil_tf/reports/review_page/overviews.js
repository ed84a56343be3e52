// The queue's two other views: the list of cases, and the lead's figures by week.

const VERDICT_WORDS = { cant_judge: "Can't judge", suspected_fraud: "Suspected fraud" };
const TYPING_PAUSE_MS = 250;
let listOffset = 0;
let searchTimer;

const reasonWords = (reasons) => reasons.replaceAll("_", " ").replaceAll(LABEL_SEPARATOR, ", ");
const formatCount = (count) => (count ?? 0).toLocaleString("en");
const formatShare = (share) => share.toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });
const shareOf = (count, total) => (total ? `${formatShare(count / total)} of ${formatCount(total)}` : "");

function formatWait(seconds) {
  if (seconds === null || seconds === undefined) return "";
  const [unit, length] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(
    ([name, unitSeconds]) => seconds >= 2 * unitSeconds || name === "minute",
  );
  return Math.round(seconds / length).toLocaleString("en", { style: "unit", unit, unitDisplay: "long" });
}

/** Fills a table. A cell is a text, an element, or a list of those. On a phone each gets its heading. */
function fillTable(id, headings, rows) {
  const cellFor = (content, column) => {
    const cell = element("td", {}, element("span", {}, ...[content].flat()));
    cell.dataset.heading = headings[column];
    return cell;
  };
  const head = element("tr", {}, ...headings.map((heading) => element("th", { scope: "col" }, heading)));
  const body = rows.map((cells) => element("tr", {}, ...cells.map(cellFor)));
  byId(id).replaceChildren(element("thead", {}, head), element("tbody", {}, ...body));
  byId(id).hidden = !rows.length;
}

function describeDecision({ is_open: isOpen, decision }) {
  if (isOpen) return tag("Open");
  const answers = decision.answers.filter(Boolean).map(formatLabels).join("; ");
  const mark = VERDICT_WORDS[decision.verdict];
  if (!mark) return userText(answers || "Don't know");
  return [tag(mark, decision.verdict === "suspected_fraud" ? "bad" : "caution"), " ", userText(answers)];
}

function listRow(listed) {
  const onclick = () => desk.open(listed.number);
  const time = new Date(1000 * listed.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return [
    element("button", { className: "link", onclick }, userText(listed.id)),
    time,
    reasonWords(listed.reasons) || "to learn from",
    describeDecision(listed),
    listed.reviewer && userText(listed.reviewer),
    listed.decision?.note && userText(listed.decision.note),
  ];
}

/** Shows a page of the cases that the search and the filters keep. */
async function showList(offset) {
  const filters = Object.fromEntries(new FormData(byId("filters")));
  const reply = await desk.ask(`cases?${new URLSearchParams({ ...filters, offset })}`);
  if (!reply) return;
  listOffset = offset;
  const reasons = byId("filters").elements.reason;
  if (reasons.length === 1) {
    reasons.append(...reply.reasons.map((value) => element("option", { value }, reasonWords(value))));
  }
  fillTable("listed", ["Case", "Answered", "Why", "Decision", "Reviewer", "Note"], reply.cases.map(listRow));
  const end = offset + reply.cases.length;
  const range = `${formatCount(offset + 1)} to ${formatCount(end)} of ${formatCount(reply.count)}`;
  byId("listed-count").textContent = reply.cases.length ? range : "No case matches.";
  byId("newer").disabled = offset === 0;
  byId("newer").onclick = () => showList(Math.max(listOffset - reply.page_size, 0));
  byId("older").disabled = end >= reply.count;
  byId("older").onclick = () => showList(end);
  showView("list");
}

function weekRow(week) {
  const reasons = (week.reasons ?? []).map(([reason, count]) => `${reasonWords(reason)} ${formatCount(count)}`);
  const marks = Object.entries(VERDICT_WORDS)
    .filter(([verdict]) => week[verdict])
    .map(([verdict, words]) => `${words.toLowerCase()} ${formatCount(week[verdict])}`);
  return [
    week.week,
    formatCount(week.cases),
    formatShare(week.flagged / week.cases),
    reasons.join(", "),
    formatCount(week.open),
    formatWait(week.oldest_wait),
    formatCount(week.decided),
    formatWait(week.mean_wait),
    shareOf(week.overruled, week.compared),
    marks.join(", "),
  ];
}

/** Returns a model's rows: one for all of its spot checks, and one for each week, the latest first. */
function promiseRows(promise) {
  const name = [userText(promise.model_id || "An earlier export"), promise.target && [", ", userText(promise.target)]];
  const figures = ({ bags, right, interval, promised }) => [
    formatCount(bags),
    formatShare(right) + (interval ? ` (${interval.map(formatShare).join(" to ")})` : ""),
    formatShare(promised),
  ];
  const alarm = promise.alarm ? tag(`Rang in the week of ${promise.alarm}`, "bad") : tag("Silent", "good");
  const weeks = Object.entries(promise.weeks).reverse();
  return [
    [name.flat(), "All", ...figures(promise), alarm],
    ...weeks.map(([week, ofWeek]) => ["", week, ...figures(ofWeek), ""]),
  ];
}

async function showWeeks() {
  const reply = await desk.ask("weeks");
  if (!reply) return;
  const weekHeadings = [
    "Week of", "Cases", "Flagged", "Why", "Open", "Oldest open", "Decided", "Mean wait", "Model overruled", "Marked",
  ];
  fillTable("by-week", weekHeadings, reply.weeks.map(weekRow));
  const promiseHeadings = ["Model", "Week of", "Spot checks", "Right (95% interval)", "Promised", "Alarm"];
  fillTable("promises", promiseHeadings, reply.promises.flatMap(promiseRows));
  byId("no-promises").hidden = reply.promises.length > 0;
  showView("weeks");
}

function startOverviews() {
  byId("to-list").onclick = () => showList(listOffset);
  byId("to-weeks").onclick = showWeeks;
  byId("filters").onsubmit = (event) => event.preventDefault();
  byId("filters").oninput = () => {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(showList, TYPING_PAUSE_MS, 0);
  };
}
