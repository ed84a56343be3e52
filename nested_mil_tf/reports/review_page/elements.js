// Making and finding elements, and what the browser keeps. Users' text only ever enters the page as
// text nodes.

const STORAGE_PREFIX = "nested-mil:";

const byId = (id) => document.getElementById(id);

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
