// The keyboard. Outside a field, a character may be a command, a class's key, or the start of a word
// or an amount. What follows it before the next pause tells which.

const COMMANDS = { n: () => desk.goToNextOpen(), s: () => desk.save?.(), u: undo };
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
  if (oneChoiceDecides()) {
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
  ArrowLeft: () => desk.move(-1),
  ArrowRight: () => desk.move(1),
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
  if (byId("viewer").open) {
    onKeyInViewer(event);
    return;
  }
  if (byId("case").hidden) return;
  if (event.repeat && event.key === "Enter") {
    event.preventDefault(); // A key that is held down would confirm cases unseen.
    return;
  }
  if (event.target === byId("note")) {
    if (["Enter", "Escape"].includes(event.key)) leaveField();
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
