// Building elements. Text from the table only ever enters the page as a text node or an attribute.

const byId = (id) => document.getElementById(id);

function populate(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const h = (tag, attributes = {}, ...children) => populate(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  populate(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const fill = (id, ...children) => byId(id).replaceChildren(...present(children));

const button = (attributes, ...children) => h("button", { type: "button", ...attributes }, children);

const small = (...content) => h("p", { class: "quiet small" }, content);

const spaced = (items, gap = " · ") => items.filter(Boolean).flatMap((item, position) => (position > 0 ? [gap, item] : [item]));

// The page's own sentences mark commands with backticks.
const withCode = (text) => text.split("`").map((piece, position) => (position % 2 ? h("code", {}, piece) : piece));

function mark(kind, label = index.kinds[kind]) {
  const shape = svg("svg", { "aria-hidden": "true" }, svg("use", { href: `#shape-${kind}` }));
  return h("span", { class: `mark ${kind}` }, shape, h("span", {}, label));
}

// Plain http has no clipboard API, so the text is copied as a selection.
function command(text) {
  const code = h("code", {}, text);
  const onclick = ({ target }) => {
    getSelection().selectAllChildren(code);
    target.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
    setTimeout(() => (target.textContent = "Copy"), 2000);
  };
  return h("div", { class: "command" }, code, button({ class: "copy", "aria-live": "polite", onclick }, "Copy"));
}

const valueLabel = (version) => (version === ABSENT ? "left out" : version);
