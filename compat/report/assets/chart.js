// Where two packages work together, and which model families work with each transformers. The cells and their labels
// lie in one CSS grid. compat/report/charts.py gives the letter of each cell, and a box for each range of a known break.

const GROUNDS = { w: "works", p: "partly", f: "fails", r: "forbidden", ".": "open" };
const GROUND_WORDS = { works: "works", partly: "fails in part", fails: "fails", forbidden: "ruled out by a wheel", open: "unknown" };
const ARROWS = { ArrowUp: [0, 1], ArrowDown: [0, -1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };

// Draws the chart into a panel, and marks the cell, line or column of what the reader has `given`.
function drawChart(panel, { key, where, across, down, grid, boxes }, given) {
  const [columns, lines] = [across.values.length, down.values.length];
  // The first value of each axis is at the bottom left, and the labels are at -1.
  const placed = (element, x, y, width = 1, height = 1) => {
    element.style.gridArea = `${lines - y - height + 1} / ${x + 2} / span ${height} / span ${width}`;
    return element;
  };
  const cells = (pattern, style) => grid.map((line, y) => [...line.matchAll(pattern)].map(({ 0: alike, index: x }) =>
    placed(h("span", { class: `${style} ${GROUNDS[alike[0].toLowerCase()]}` }), x, y, alike.length),
  ));
  const beside = down.labels.map((text, y) => placed(h("span", { class: "beside" }, text), -1, y));
  const below = across.labels.map((text, x) => placed(h("span", { class: "below" }, text), x, -1));
  const number = (place) => h("span", { class: "number" }, `${place + 1}`);
  const outlines = boxes.map(({ area }, place) => placed(h("span", { class: "reason" }, number(place)), ...area));
  const reasons = boxes.map(({ id, range }, place) => {
    const known = knownBreaks.find((each) => each.id === id);
    return breakItem(known, [known.ranges[range]], number(place));
  });
  const [x, y] = [across, down].map(({ name, values }) => values.indexOf(given[name]));
  const yours = x + y > -2 && placed(h("span", { class: "yours" }), Math.max(x, 0), Math.max(y, 0), x < 0 ? columns : 1, y < 0 ? lines : 1);

  let at = [columns - 1, lines - 1];
  const cursor = h("span", { class: "cursor" });
  const said = h("p", { class: "cell bar quiet", "aria-live": "polite" }, "Point at a cell for its answer. Click it to ask about it.");
  const asked = () => `${across.name}==${across.values[at[0]]} ${down.name === "model" ? "--model " : `${down.name}==`}${down.values[at[1]]}`;
  const askAboutCell = () => ask(asked(), panel === "chart" && { pair: key });
  const lineFor = cached((text) => `${text} is ${firstLine(answerTo(readBox(text).question)).join(": ")}.`);
  function point(column, line) {
    at = [Math.max(0, Math.min(columns - 1, column)), Math.max(0, Math.min(lines - 1, line))];
    picture.append(placed(cursor, ...at));
    said.textContent = lineFor(asked());
  }
  function onpointermove({ clientX, clientY }) {
    const { left, bottom, width, height } = plot.getBoundingClientRect();
    point(Math.floor(((clientX - left) / width) * columns), Math.floor(((bottom - clientY) / height) * lines));
  }
  function onkeydown(event) {
    if (event.key === "Enter") askAboutCell();
    if (!(event.key in ARROWS)) return;
    point(at[0] + ARROWS[event.key][0], at[1] + ARROWS[event.key][1]);
    event.preventDefault();
  }
  const label = `${down.name} against ${across.name}. Arrow keys move, and Enter asks about the cell.`;
  const actions = { onpointermove, onpointerdown: onpointermove, onkeydown, onclick: askAboutCell };
  const plot = placed(h("div", { class: "plot", tabindex: 0, role: "application", "aria-label": label, ...actions }), 0, 0, columns, lines);
  const picture = h("div", { class: "picture" }, cells(/(.)\1*/gi, "ground"), cells(/[WPF]/g, "ran"), outlines, yours, below, beside, plot);
  picture.style.cssText = `--columns: ${columns}; --lines: ${lines}`;

  // On a CPU, no collective runs with NCCL.
  const word = (style) => (style === "works" && key.includes("nccl") && where === "CPU" ? "loads" : GROUND_WORDS[style]);
  const legend = Object.values(GROUNDS).map((style) => h("span", { class: "key" }, h("span", { class: style }), word(style)));
  const view = h("div", { class: "scroll" }, picture);
  fill(
    panel,
    h("p", { class: "controls bar quiet small" }, legend, `● passed a run on ${where}, × failed one. All else is predicted.`),
    h("div", { class: "map" }, h("p", { class: "axis-name" }, `↑ ${down.name}`), view, h("p", { class: "axis-name across" }, `${across.name} →`)),
    said,
    more(reasons, 4, "smaller area"),
  );
  // A narrow screen shows part of the chart: the asked release, or else the newest.
  view.scrollLeft = x < 0 ? view.scrollWidth : (view.scrollWidth * x) / columns - view.clientWidth / 2;
}

function renderCharts() {
  const { answer, known } = reading;
  const pins = Object.entries(answer?.question.pins ?? {}).map(([name, version]) => [name, modelFor().standIn(name, version)]);
  const given = { ...Object.fromEntries(pins), model: answer?.question.options.model };
  // The reader's choice; or else the pair of the first break, two of the asked packages, or the pair with the most runs.
  const [failing] = answer?.breaks.map(({ packages }) => packages) ?? known.map(({ ranges }) => Object.keys(ranges[0].when));
  const [chart] = sortedBy(index.charts, ({ key, grid }) => [
    +(key !== state.get("pair")),
    +(key !== failing?.toSorted().join(" ")),
    -key.split(" ").filter((name) => answer?.question.has(name)).length,
    -grid.join("").replace(/[^WPF]/g, "").length,
  ]);
  byId("where").hidden = !chart;
  byId("families").hidden = !index.family_chart;
  const keys = unique(index.charts.map(({ key }) => key)).sort();
  fill("pair", keys.map((key) => new Option(key.replace(" ", " and "), key, false, key === chart.key)));
  if (chart) drawChart("chart", chart, given);
  if (index.family_chart) drawChart("family-chart", index.family_chart, given);
}
