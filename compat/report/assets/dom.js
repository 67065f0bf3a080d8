// Building elements. Text from the table only ever enters the page as a text node or an attribute.

const byId = (id) => document.getElementById(id);
const isServed = location.protocol.startsWith("http");
const present = (children) => children.flat(Infinity).filter(Boolean);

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

const spaced = (items) => items.filter(Boolean).flatMap((item, position) => (position > 0 ? [" · ", item] : [item]));

// The page's own sentences mark commands with backticks.
const withCode = (text) => text.split("`").map((piece, position) => (position % 2 ? h("code", {}, piece) : piece));

function mark(kind, label = index.kinds[kind]) {
  const shape = svg("svg", { "aria-hidden": "true" }, svg("use", { href: `#shape-${kind}` }));
  return h("span", { class: `mark ${kind}` }, shape, h("span", {}, label));
}

function verdict(entry) {
  const pins = entry.pins.length > 0 && ` with ${entry.pins.join(", ")}`;
  return h("span", { class: "verdict" }, mark(entry.kind), pins && h("span", { class: "pins" }, pins));
}

// A merged table may hold anyone's records, so a link may lead only into the page's own folder.
function insideFolder(path) {
  if (!path || /^[/\s]|[:\\]|(^|\/)\.\.(\/|$)/.test(path)) return null;
  return path.toWellFormed().split("/").map(encodeURIComponent).join("/");
}

function fileLink(label, path) {
  const href = insideFolder(path);
  return index.has_files && href && h("a", { href }, label);
}

function choice(label, key, options, chosen, onchange) {
  const select = h(
    "select",
    { "data-focus": key, name: key, onchange: () => onchange(options[select.selectedIndex][0]) },
    options.map(([value, text]) => h("option", { selected: value === chosen }, text)),
  );
  return h("label", { class: "choice" }, h("span", {}, label), select);
}

function command(text) {
  const code = h("code", {}, text);
  const copy = button({ class: "copy", "aria-live": "polite", onclick: copyText }, "Copy");

  async function copyText() {
    let copied = true;
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // Plain http has no clipboard API. If the old way fails too, the text stays selected.
      getSelection().selectAllChildren(code);
      copied = document.execCommand("copy");
    }
    copy.textContent = copied ? "Copied" : "Press Ctrl+C";
    setTimeout(() => (copy.textContent = "Copy"), 2000);
  }

  return h("div", { class: "command" }, code, copy);
}

// pip reads a lock from a URL or a whole path, so the command works in any folder.
function installation(row) {
  if (!row.install) return null;
  const quoted = (text) => (/^[\w./:=-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);
  if (!index.has_files) {
    const pins = Object.entries(row.versions).filter(([name]) => name !== "cuda" && (name !== "nccl" || row.axes?.nccl));
    const specs = specsOf(Object.fromEntries(pins)).map(quoted).join(" ");
    return [command(`compat check --verbose ${specs}`), h("p", { class: "quiet small" }, "That prints the command that installs this lock.")];
  }
  const address = insideFolder(row.lock) && new URL(insideFolder(row.lock), location.href);
  const path = address && (isServed ? address.origin + address.pathname : decodeURIComponent(address.pathname));
  const python = row.versions.python ? `Python ${row.versions.python} on ` : "";
  return [
    command(path ? row.install.replace(row.lock, () => quoted(path)) : row.install),
    h("p", { class: "quiet small" }, `The lock is for ${python}${platformOf(row)}. Run that in a new virtual environment.`),
    row.image && command(`docker pull ${row.image}`),
  ];
}

const platformOf = (row) => `Linux ${(row.arch ?? "x86_64").replace("_", "-")}`;

function versionList(entry, shown) {
  const item = ({ name, of }) => of(entry) && h("div", {}, h("dt", {}, name), h("dd", {}, valueLabel(of(entry))));
  return h("dl", { class: "versions" }, shown.map(item));
}
