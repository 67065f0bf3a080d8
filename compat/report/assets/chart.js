// Where two packages work together: a cell for each two releases, and a numbered box for each known break.

const chartPairs = new Map(); // by their names, with how many cells were run
for (const { packages: names, layers } of index.maps.flatMap((map) => map.pairs)) {
  const ran = layers[0].grid.join("").replace(/[^GB]/g, "").length;
  if (names.some((name) => mappedReleases(name).length > 1)) chartPairs.set(setKey(names), (chartPairs.get(setKey(names)) ?? 0) + ran);
}

const GROUNDS = {
  works: "works",
  partly: "some checks fail",
  fails: "every check fails",
  forbidden: "ruled out by a declared requirement",
  open: "unknown",
};
const CHART = { width: 1100, left: 58, top: 6, bottom: 50, widest: 34, tallest: 22, height: 430 };

// The reader's choice; or else the pair of the first break, two of the asked packages, or torch with its most run partner.
function chartNames() {
  const { answer, errors } = reading;
  const known = answer?.prediction.breaks ?? statements.filter(({ reason }) => errors.some((line) => isError(line, reason)));
  const asked = (key) => key.split(" ").filter((name) => answer?.question.has(name)).length;
  const wanted = [state.get("pair"), ...known.map(({ when }) => setKey(Object.keys(when)))];
  const key = wanted.find((each) => chartPairs.has(each)) ?? sortedBy([...chartPairs.keys()], (each) => [-asked(each), +!each.split(" ").includes("torch"), -chartPairs.get(each)])[0];
  return key && sortedBy(key.split(" "), (name) => [-mappedReleases(name).length]);
}

// What `compat check` says of these two releases alone.
function groundAt(knowledge, one, other) {
  const pins = dictionary(Object.fromEntries([one, other]));
  const breaks = knowledge.breaks(pins);
  const letters = knowledge.place(one, other);
  const failing = new Set(breaks.flatMap(({ checks }) => checks));
  const parts = [...letters.keys()].filter((part) => letters.get(part) !== LACKING);
  const seen = parts.map((part) => letters.get(part));
  let ground = "open";
  if (breaks.some(({ stacks }) => stacks.length === 0)) ground = "forbidden";
  else if (breaks.some(({ sure }) => sure)) ground = failing.size > 0 && parts.some((part) => part !== "imports" && !failing.has(part)) ? "partly" : "fails";
  else if (breaks.length === 0 && parts.some((part) => part !== "imports") && seen.every(isWorking)) ground = "works";
  const ran = ground === "works" ? seen.includes("G") : ["partly", "fails"].includes(ground) && seen.includes("B");
  return { ground, ran, breaks, pins };
}

function cellText({ ground, ran, breaks, pins }) {
  const how = ground === "open" || ground === "forbidden" ? "" : ran ? " (run)" : " (predicted)";
  const [first] = breaks;
  if (!first) return `${stackText(pins)}: ${GROUNDS[ground]}${how}.`;
  return `${failureText(first, pins)}${how}${first.stacks.length > 0 ? `: ${first.reason}` : "."}`;
}

// A label at the first release of each series, where there is room. Few releases are labelled in full.
function axisLabels(releases, size, room) {
  let last = -Infinity;
  return releases.flatMap((version, place) => {
    const isFirst = place === 0 || seriesOf(version) !== seriesOf(releases[place - 1]);
    if (size < room && (!isFirst || (place - last) * size < room)) return [];
    last = place;
    return [[place, size < room ? seriesOf(version) : version]];
  });
}

function drawChart(across, down) {
  const [xs, ys] = [mappedReleases(across), mappedReleases(down)];
  const knowledge = new Knowledge(new Question({ ranges: dictionary({ [across]: "", [down]: "" }) }));
  const cells = ys.map((y) => xs.map((x) => groundAt(knowledge, [across, x], [down, y])));
  const width = Math.min(CHART.widest, (CHART.width - CHART.left) / xs.length);
  const height = Math.max(6, Math.min(CHART.tallest, CHART.height / ys.length));
  const [right, bottom] = [CHART.left + width * xs.length, CHART.top + height * ys.length];
  const box = (x, y, columns = 1, lines = 1) => ({ x: CHART.left + x * width, y: bottom - (y + lines) * height, width: columns * width, height: lines * height });
  const middle = (area) => [area.x + area.width / 2, area.y + area.height / 2];

  const ground = cells.flatMap((line, y) => {
    const starts = [...line.keys()].filter((x) => line[x].ground !== line[x - 1]?.ground);
    return starts.map((x, n) => svg("rect", { class: `ground ${line[x].ground}`, ...box(x, y, (starts[n + 1] ?? line.length) - x) }));
  });
  const reach = Math.min(width, height, 9) * 0.36;
  const ran = cells.flatMap((line, y) => line.map((cell, x) => {
    const [cx, cy] = middle(box(x, y));
    if (!cell.ran) return null;
    if (cell.ground === "works") return svg("circle", { class: "ran works", cx, cy, r: reach });
    return svg("path", { class: `ran ${cell.ground}`, d: `M${cx - reach} ${cy - reach}l${2 * reach} ${2 * reach}m0 ${-2 * reach}l${-2 * reach} ${2 * reach}` });
  }));
  const labels = axisLabels(xs, width, 15).map(([x, text]) => svg("text", { transform: `translate(${middle(box(x, 0))[0] + 3} ${bottom + 8}) rotate(-55)` }, text));
  const side = svg(
    "g",
    {},
    svg("rect", { class: "side", width: CHART.left - 1, height: bottom + CHART.bottom }),
    axisLabels(ys, height, 12).map(([y, text]) => svg("text", { x: CHART.left - 5, y: middle(box(0, y))[1] + 4 }, text)),
  );

  // Each break is numbered at the cell where it is the main reason that lies nearest to the middle of all those.
  const places = cells.flatMap((line, y) => line.map((cell, x) => ({ x, y, cell }))).filter(({ cell }) => ["partly", "fails"].includes(cell.ground));
  const reasons = [...Map.groupBy(places, ({ cell }) => cell.breaks[0].text).values()].sort((a, b) => b.length - a.length);
  const outlines = reasons.map((owned, number) => {
    const mean = (key) => owned.reduce((sum, place) => sum + place[key], 0) / owned.length;
    const [centreX, centreY] = [mean("x"), mean("y")];
    const { x, y } = sortedBy(owned, (place) => [Math.hypot((place.x - centreX) * width, (place.y - centreY) * height)])[0];
    const [cx, cy] = middle(box(x, y));
    const taken = new Set(owned.map((place) => `${place.x} ${place.y}`));
    const edges = owned.flatMap((place) => {
      const area = box(place.x, place.y);
      const sides = [[0, 1, `M${area.x} ${area.y}h${width}`], [0, -1, `M${area.x} ${area.y + height}h${width}`], [-1, 0, `M${area.x} ${area.y}v${height}`], [1, 0, `M${area.x + width} ${area.y}v${height}`]];
      return sides.filter(([dx, dy]) => !taken.has(`${place.x + dx} ${place.y + dy}`)).map(([, , path]) => path);
    });
    return svg("g", { class: "reason" }, svg("path", { d: edges.join("") }), svg("circle", { cx, cy, r: 8 }), svg("text", { x: cx, y: cy + 4 }, `${number + 1}`));
  });

  const cursor = svg("rect", { class: "cursor", visibility: "hidden" });
  const yours = svg("rect", { class: "yours" });
  let at = [xs.length - 1, ys.length - 1];
  function point(x, y) {
    at = [Math.max(0, Math.min(xs.length - 1, x)), Math.max(0, Math.min(ys.length - 1, y))];
    populate(cursor, { ...box(...at), visibility: "visible" }, []);
    fill("chart-cell", cellText(cells[at[1]][at[0]]));
  }
  function follow(event) {
    const spot = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
    point(Math.floor((spot.x - CHART.left) / width), Math.floor((bottom - spot.y) / height));
  }
  function choose() {
    byId("search").value = specsOf(cells[at[1]][at[0]].pins).join(" ");
    refilter({ q: byId("search").value, pair: setKey([across, down]) });
    byId("search").scrollIntoView({ block: "nearest" });
  }
  function onkeydown(event) {
    const step = { ArrowUp: [0, 1], ArrowDown: [0, -1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] }[event.key];
    if (step) point(at[0] + step[0], at[1] + step[1]);
    if (event.key === "Enter") choose();
    if (step) event.preventDefault();
  }
  const picture = svg(
    "svg",
    {
      viewBox: `0 0 ${right + 10} ${bottom + CHART.bottom}`,
      tabindex: 0,
      role: "application",
      "aria-label": `${down} against ${across}. Arrow keys move, and Enter asks about the two releases.`,
      onpointermove: follow,
      onclick: (event) => (follow(event), choose()),
      onkeydown,
    },
    ground, ran, labels, outlines, yours, cursor, side,
  );
  picture.style.maxWidth = `${right + 10}px`;
  picture.style.minWidth = `${Math.min(right + 10, 700)}px`;

  const item = ([{ cell }], number) => {
    const known = statements.find(({ text }) => text === cell.breaks[0].text);
    const light = (on) => () => outlines[number].classList.toggle("lit", on);
    return populate(breakItem(known, null, h("span", { class: "number" }, `${number + 1}`)), { onpointerenter: light(true), onpointerleave: light(false) }, []);
  };
  // The labels at the side stay in view.
  function onscroll({ target }) {
    side.setAttribute("transform", `translate(${(target.scrollLeft * (right + 10)) / target.scrollWidth})`);
    side.classList.toggle("over", target.scrollLeft > 0);
  }
  fill("chart", h("p", { class: "axis-name" }, `↑ ${down}`), h("div", { class: "scroll", onscroll }, picture), h("p", { class: "axis-name across" }, `${across} →`));
  fill("chart-cell", "Point at a cell for its reason. Click it to check those versions.");
  fill("chart-reasons", more(reasons.map(item), 8, "smaller area"));

  return (pins) => {
    const [x, y] = [[across, xs], [down, ys]].map(([name, releases]) => releases.indexOf(standIn(name, pins[name] ?? ABSENT)));
    const area = box(Math.max(x, 0), Math.max(y, 0), x < 0 ? xs.length : 1, y < 0 ? ys.length : 1);
    populate(yours, { x: area.x - 2, y: area.y - 2, width: area.width + 4, height: area.height + 4, visibility: x < 0 && y < 0 ? "hidden" : "visible" }, []);
    // A narrow screen shows part of the chart: the asked release, or else the newest.
    const view = picture.parentElement;
    view.scrollLeft = x < 0 ? view.scrollWidth : (view.scrollWidth * area.x) / right - view.clientWidth / 2;
  };
}

let drawnChart = { key: null };

function renderChart() {
  const names = chartNames();
  byId("where").hidden = !names;
  if (!names) return;
  const key = setKey(names);
  if (drawnChart.key !== key) {
    const partners = (name) => inOrder(mappedPackages).filter((other) => chartPairs.has(setKey([name, other])));
    const options = (some) => some.map((name) => [name, name]);
    const [first, second] = names;
    const chooseFirst = (name) => update({ pair: setKey([name, partners(name).includes(second) ? second : partners(name)[0]]) });
    const swatch = (style, text) => h("span", { class: "key" }, h("span", { class: style }), text);
    fill(
      "chart-choices",
      choice("package", "first", options(inOrder(mappedPackages).filter((name) => partners(name).length > 0)), first, chooseFirst),
      choice("with", "second", options(partners(first)), second, (name) => update({ pair: setKey([first, name]) })),
    );
    fill("chart-key", Object.entries(GROUNDS).map(([style, text]) => swatch(style, text)), h("span", {}, "● passed a run, × failed one. All else is predicted."));
    drawnChart = { key, markYours: drawChart(...names) };
  }
  drawnChart.markYours(reading.answer?.question.pins ?? {});
}
