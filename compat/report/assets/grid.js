// Any two dimensions against each other. A cell counts each kind of result and never merges them.

const MOST_GRID_VALUES = 40;
const SHORT_KINDS = {
  "gpu-imports": "imports on GPU",
  "cpu-imports": "imports on CPU",
};

// Until the reader chooses: torch, and the axis with the most versions. CUDA and NCCL mostly just follow torch.
function gridDimensions() {
  const weight = ({ name, values }) => (["cuda", "nccl"].includes(name) ? Math.min(values.length, 1.5) : values.length);
  const widest = sortedBy(axes, (axis) => [+(axis.name !== "torch"), -weight(axis)]).slice(0, 2);
  const defaults = [...axes.filter((axis) => widest.includes(axis)), ...facts];
  const across = dimensions.get(state.get("x"));
  const down = dimensions.get(state.get("y")) ?? defaults.find((dimension) => dimension !== across);
  return [down, across && across !== down ? across : defaults.find((dimension) => dimension !== down)];
}

function share(kind, number) {
  const part = h("span", { class: kind });
  part.style.flexGrow = number;
  return part;
}

// Building a large grid is the slowest thing the page does, so it is kept until what it shows changes.
let builtGrid = { shows: null, cells: [] };

function gridCell(down, y, across, x, members) {
  if (!members) return h("td", {}, h("span", { class: "vacant", title: "No stack has this pair" }, "–"));
  const counts = countKinds(members);
  const kinds = kindsInTable.filter((kind) => counts.has(kind));
  const pair = `${down.name} ${valueLabel(y)}, ${across.name} ${valueLabel(x)}`;
  const allGood = kinds.every((kind) => kind === "gpu" || kind === "cpu");
  const isChosen = () => state.get(down.key) === y && state.get(across.key) === x;

  function toggle(event) {
    const chosen = isChosen();
    refilter({ [down.key]: chosen ? null : y, [across.key]: chosen ? null : x });
    const byPointer = event.detail > 0; // scrolling would take the focused cell from a keyboard's user
    if (byPointer && !chosen) byId("matches").scrollIntoView({ block: "nearest" });
  }

  const cell = button(
    {
      class: kinds.length === 1 || allGood ? kinds[0] : "mixed",
      "aria-label": `${pair}: ${kinds.map((kind) => `${counts.get(kind)} ${index.kinds[kind]}`).join(", ")}`,
      onclick: toggle,
      // The whole grid is one stop for the Tab key, and the arrow keys move inside it.
      tabindex: builtGrid.cells.length === 0 ? 0 : -1,
      onfocus: () => builtGrid.cells.forEach((other) => (other.cell.tabIndex = other.cell === cell ? 0 : -1)),
    },
    kinds.map((kind) => mark(kind, `${counts.get(kind)} ${SHORT_KINDS[kind] ?? index.kinds[kind]}`)),
    kinds.length > 1 && h("span", { class: "shares" }, kinds.map((kind) => share(kind, counts.get(kind)))),
  );
  builtGrid.cells.push({ cell, isChosen });
  return h("td", {}, cell);
}

function renderGridAxes(down, across) {
  const options = [...dimensions.values()].map(({ key, name }) => [key, name]);
  // Choosing the other axis's dimension swaps the two.
  const chooseDown = (y) => update({ y, x: y === across.key ? down.key : across.key });
  const chooseAcross = (x) => update({ x, y: x === down.key ? across.key : down.key });
  fill(
    "grid-axes",
    choice("rows", "y", options, down.key, chooseDown),
    choice("columns", "x", options, across.key, chooseAcross),
    h("span", { class: "quiet small" }, "Choose a cell to list its stacks."),
  );
}

function renderGrid() {
  if (!byId("by-version").open) return;
  const [down, across] = gridDimensions();
  // The grid ignores the filters on its own axes, or choosing a cell would leave only that cell.
  const filters = FILTERS.filter((key) => key !== down.key && key !== across.key);
  const shows = JSON.stringify([down.key, across.key, filters.map((key) => state.get(key))]);
  if (shows !== builtGrid.shows) {
    builtGrid = { shows, cells: [] };
    renderGridAxes(down, across);
    buildGrid(down, across);
  }
  for (const { cell, isChosen } of builtGrid.cells) cell.ariaPressed = String(isChosen());
}

function buildGrid(down, across) {
  const lines = Map.groupBy(matching([down.key, across.key]), down.of);
  const used = new Set([...lines.values()].flat().map(across.of));
  const allYs = down.values.filter((value) => lines.has(value));
  const allXs = across.values.filter((value) => used.has(value));
  const [ys, xs] = [allYs, allXs].map((values) => values.slice(0, MOST_GRID_VALUES));

  const line = (y) => {
    const cells = Map.groupBy(lines.get(y), across.of);
    const heading = h("th", { scope: "row" }, h("small", {}, down.name), valueLabel(y));
    return h("tr", {}, heading, xs.map((x) => gridCell(down, y, across, x, cells.get(x))));
  };
  const headings = xs.map((x) => h("th", { scope: "col" }, h("small", {}, across.name), valueLabel(x)));
  fill("grid", h("thead", {}, h("tr", {}, h("td"), headings)), h("tbody", {}, ys.map(line)));
  fill("grid-note", `Only the newest ${MOST_GRID_VALUES} of each axis are shown. Give a range in the box at the top to reach the rest.`);
  byId("grid-note").hidden = ys.length === allYs.length && xs.length === allXs.length;
  byId("grid-panel").hidden = lines.size === 0;
}

// Arrow keys move to the next cell in that direction that has stacks.
function moveInGrid(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  let cell = event.target.closest("td");
  if (!step || !cell || event.altKey || event.metaKey) return;
  event.preventDefault();
  do cell = byId("grid").rows[cell.parentElement.rowIndex + step[0]]?.cells[cell.cellIndex + step[1]];
  while (cell && !cell.querySelector("button"));
  cell?.querySelector("button").focus();
}
