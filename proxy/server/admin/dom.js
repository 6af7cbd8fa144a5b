// Puts text on the page, safely and in place.
//
// A view is a string or an `element(...)`. A string only ever becomes a text node, so nothing that a
// model or a user wrote is read as HTML. `render` changes just the nodes that differ from the view,
// so a selection, the focus and the scroll position survive while a reply grows.

export const element = (tag, attributes, ...children) => ({ tag, attributes, children: children.flat() });

// Controls, format characters, unusual spaces, lone surrogates and whatever else draws nothing. The
// selector that gives an emoji its colour is too common to be worth showing.
const INVISIBLE = /((?:(?![ \t\n]|(?<=\p{Emoji})\uFE0F)[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{DI}\u2800]){1,64})/u;
const RTL = "[\\u0590-\\u08FF\\uFB1D-\\uFDFF\\uFE70-\\uFEFC\\u{10800}-\\u{10FFF}\\u{1E800}-\\u{1EFFF}]";
// Persian spells many words with a non-joiner inside.
const INVISIBLE_IN_PROSE = new RegExp(`(?!(?<=${RTL})[\\u200C\\u200D]${RTL})${INVISIBLE.source}`, "u");
const RTL_WORDS = new RegExp(`(${RTL}+(?: +${RTL}+)*)`, "u");
const LONG_LINE = /(?<=^|\n)([^\n]{4000})([^\n]+)/gu;
const BOXFUL = /.{1,4000}/gsu;

const codePoint = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

// The views of a text that we did not write. A model that loops can write one line so long that a
// browser takes minutes to wrap it, so the rest of such a line is put in boxes that wrap apart.
export function foreign(text, isProse = false) {
  const legible = isProse ? asProse : asValues;
  const views = [];
  let from = 0;
  for (const { 1: start, 2: rest, index } of text.matchAll(LONG_LINE)) {
    const boxes = rest.match(BOXFUL).map((piece) => element("span", { class: "box" }, legible(piece)));
    views.push(legible(text.slice(from, index + start.length)), boxes);
    from = index + start.length + rest.length;
  }
  return [...views, legible(text.slice(from))].flat();
}

// An invisible character is shown by its code.
function withCodes(text, invisible, viewsOf) {
  return text.split(invisible).flatMap((piece, position) => position % 2
    ? element("span", { class: "invisible", title: "Invisible in the text itself" }, Array.from(piece, codePoint).join(" "))
    : viewsOf(piece),
  ).filter(Boolean);
}

const asProse = (text) => withCodes(text, INVISIBLE_IN_PROSE, (piece) => piece);

// Each run of right-to-left words is isolated, or the browser would swap neighbouring values too.
const asValues = (text) => withCodes(text, INVISIBLE, (piece) =>
  piece.split(RTL_WORDS).map((words, at) => (at % 2 ? element("bdi", { dir: "rtl" }, words) : words)));

export function render(parent, views) {
  // A node whose key is gone goes first. The others then need no move, which would lose the focus.
  const keys = new Set(views.map((view) => view.attributes?.["data-key"]));
  const keyed = new Map();
  for (const child of [...parent.children].filter((each) => each.dataset.key)) {
    if (keys.has(child.dataset.key)) keyed.set(child.dataset.key, child);
    else child.remove();
  }
  let next = parent.firstChild;
  for (const view of views) {
    const key = view.attributes?.["data-key"];
    const isReusable = next?.localName === view.tag && !next?.dataset?.key;
    const node = (key ? keyed.get(key) : isReusable && next)
      || (view.tag ? document.createElement(view.tag) : document.createTextNode(""));
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (view.tag) updateElement(node, view);
    else updateText(node, view);
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

function updateElement(node, { attributes, children }) {
  for (const name of node.getAttributeNames()) if (!(name in attributes)) node.removeAttribute(name);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") node.style.cssText = value; // the page's policy forbids the attribute
    else if (node.getAttribute(name) !== String(value)) node.setAttribute(name, value);
  }
  render(node, children);
}

function updateText(node, text) {
  const old = node.data;
  if (old === text) return;
  let same = 0;
  while (same < old.length && old[same] === text[same]) same += 1;
  node.replaceData(same, old.length - same, text.slice(same));
}
