// Changes the page in place, and only as text: a poll disturbs no focus, selection or open menu,
// and nothing from the database is ever parsed as markup.

/** @import { Tone } from "./types.js" */

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {(Node | string)[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/**
 * @param {Element} target
 * @param {string} text
 * @param {Tone} tone
 */
export function write(target, text, tone = "") {
  if (target.textContent !== text) target.textContent = text;
  target.setAttribute("data-tone", tone);
}

/**
 * Gives `parent` one child for each key, in order, and returns them. Children that it has are kept.
 * @template {HTMLElement} T
 * @param {HTMLElement} parent
 * @param {string[]} keys
 * @param {(key: string) => T} create
 */
export function keyed(parent, keys, create) {
  const had = new Map(/** @type {T[]} */ ([...parent.children]).map((child) => [child.dataset.key, child]));
  for (const [key, child] of had) if (key === undefined || !keys.includes(key)) child.remove();
  return keys.map((key, index) => {
    const child = had.get(key) ?? create(key);
    child.dataset.key = key;
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
    return child;
  });
}

/**
 * @param {HTMLElement} list
 * @param {[text: string, tone: Tone][]} lines
 */
export function writeList(list, lines) {
  const items = keyed(list, Object.keys(lines), () => element("li"));
  items.forEach((item, index) => write(item, ...lines[index]));
}
