// Builds elements. A string only ever becomes a text node, and the content security policy forbids every other way.

/** @typedef {Node | string | number | false | null | undefined} Part */
/** @typedef {Part | { [at: number]: Child, flat: unknown }} Child A part, or an array of children. */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Makes an element hold these children, keeping the nodes that it can, so that focus, selection and scrolling survive.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const wanted = nodes(children);
  [...parent.childNodes].slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) {
      parent.append(node);
    } else if (old instanceof Text && node instanceof Text) {
      if (old.data !== node.data) old.data = node.data;
    } else if (old instanceof Element && node instanceof Element && isSame(old, node)) {
      copyAttributes(old, node);
      update(old, [...node.childNodes]);
    } else {
      old.replaceWith(node);
    }
  });
}

/**
 * @template {Element} Made
 * @param {Made} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  return child instanceof Node ? [child] : child || child === 0 ? [document.createTextNode(String(child))] : [];
}

/**
 * A button must not keep the focus while it comes to stand for another row.
 * @param {Element} old
 * @param {Element} node
 */
function isSame(old, node) {
  return old.nodeName === node.nodeName && old.getAttribute("data-key") === node.getAttribute("data-key");
}

/**
 * @param {Element} old
 * @param {Element} node
 */
function copyAttributes(old, node) {
  for (const name of old.getAttributeNames()) {
    // Whether details are open is the reader's choice.
    if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old instanceof HTMLElement && node instanceof HTMLElement) old.onclick = node.onclick;
}
