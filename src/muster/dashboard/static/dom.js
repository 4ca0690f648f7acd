// Makes the document match what the server has rendered. Elements that stay are kept, and with them the focus,
// the selection and the scroll position. Strings only ever become text nodes and attribute values.

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });

export function patch(parent, children) {
  const keyed = new Map();
  const unkeyed = [];
  for (const node of parent.childNodes) {
    if (node.key === undefined) unkeyed.push(node);
    else keyed.set(node.key, node);
  }
  const nodes = children.map((child) => {
    if (typeof child === "string") return text(unkeyed.shift(), child);
    const { key } = child[1];
    const old = key === undefined ? unkeyed.shift() : keyed.get(key);
    keyed.delete(key);
    return element(old, child);
  });
  const staying = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

export function renderTime(node) {
  const moment = new Date(node.dateTime);
  if (Number.isNaN(+moment)) return patch(node, [node.dateTime]);
  const seconds = (moment - Date.now()) / 1000;
  const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? UNITS.at(-1);
  patch(node, [relative.format(Math.trunc(seconds / length), unit)]);
  node.title ||= moment.toLocaleString();
}

function text(old, value) {
  if (old?.nodeType !== Node.TEXT_NODE) return document.createTextNode(value);
  if (!value.startsWith(old.data)) old.data = value;
  else if (value !== old.data) old.appendData(value.slice(old.length)); // A log that grows keeps its selection.
  return old;
}

function element(old, [tag, { key, ...attributes }, children]) {
  const node = old?.localName === tag ? old : document.createElement(tag);
  const before = node.dataset.reveal;
  const atEnd = "data-tail" in attributes && node.scrollHeight - node.scrollTop - node.clientHeight < 8;
  node.key = key;
  for (const name of node.getAttributeNames()) if (!(name in attributes)) node.removeAttribute(name);
  for (const [name, value] of Object.entries(attributes)) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  if (tag === "time") renderTime(node);
  else patch(node, children);
  // The Content-Security-Policy forbids style attributes, but not this.
  if (node.dataset.share) node.style.flexGrow = node.dataset.share;
  if (node.dataset.parameter && !node.typing) node.value = attributes.value;
  if (atEnd) queueMicrotask(() => (node.scrollTop = node.scrollHeight));
  if (node.dataset.reveal !== undefined && node.dataset.reveal !== before) queueMicrotask(() => node.focus());
  return node;
}
