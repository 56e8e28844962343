// Building and updating elements. A string only ever becomes a text node.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean>} Attributes */

/** Control characters other than tab and line feed, and those that reorder text. */
const UNSEEN = /[^\P{Cc}\t\n]|[\u2028-\u202e\u2066-\u2069]/gu;

/**
 * An HTML element. Classes may follow the name, as in `p.quiet`.
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function html(tag, attributes, ...children) {
  return make("http://www.w3.org/1999/xhtml", tag, attributes, children);
}

/**
 * An SVG element.
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes, ...children) {
  return make("http://www.w3.org/2000/svg", tag, attributes, children);
}

/**
 * @param {string} namespace
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function make(namespace, tag, attributes, children) {
  const [name, ...classes] = tag.split(".").filter(Boolean);
  const element = document.createElementNS(namespace, name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, String(value));
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  const escape = (/** @type {string} */ found) => `\\u{${found.charCodeAt(0).toString(16)}}`;
  return children.flatMap((child) => {
    if (!child) return [];
    return [typeof child === "string" ? document.createTextNode(child.replace(UNSEEN, escape)) : child];
  });
}

/**
 * A component's name, which may wrap after an underscore.
 * @param {string} name
 */
export function breakable(name) {
  return name.split(/(?<=_)/).flatMap((part, index) => (index > 0 ? [html("wbr", {}), part] : [part]));
}

/**
 * Gives `parent` these children, changing only what differs, so that focus and selected text survive.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, children) {
  const wanted = nodes(children);
  wanted.forEach((next, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(next);
    else if (present.nodeName !== next.nodeName) present.replaceWith(next);
    else if (present instanceof Element && next instanceof Element) morph(present, next);
    else if (present.nodeValue !== next.nodeValue) present.nodeValue = next.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * @param {Element} present
 * @param {Element} next
 */
function morph(present, next) {
  if (present.isEqualNode(next)) return;
  for (const name of present.getAttributeNames()) {
    if (!next.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  update(present, [...next.childNodes]);
}

/**
 * An element of index.html.
 * @param {string} id
 */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}
