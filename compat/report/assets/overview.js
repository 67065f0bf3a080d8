// What the table says before anything is asked: the stacks to install, and the known breaks.

// A stack's name shows its commands. Those that cannot run on the card and driver in the box are struck out.
function renderRecommended(wanted) {
  const { basis, headers } = index.recommended;
  const stacks = index.recommended.stacks.map(([cells, caption, line]) => ({ cells, caption, entry: runs[line] }));
  const fits = (stack) => !reading.gpu || canRun(buildOf(stack.entry.versions), reading.gpu);
  const chosen = stacks.find(({ entry }) => entry === wanted) ?? stacks.find(fits) ?? stacks[0];
  byId("recommended").hidden = !chosen;
  if (!chosen) return;
  const name = (stack) => button({ class: "link", "aria-pressed": String(stack === chosen), onclick: () => renderRecommended(stack.entry) }, stack.cells[0]);
  const line = (stack) => h("tr", { class: !fits(stack) && "unfit" }, [name(stack), ...stack.cells.slice(1)].map((cell) => h("td", {}, cell)));
  const table = h("table", {}, h("tr", {}, headers.map((text) => h("th", { scope: "col" }, text))), stacks.map(line));
  const [{ entry, caption, cells }, row] = [chosen, rowOf(chosen.entry)];
  const results = h("p", { class: "small" }, `${caption} `, viewLink({ stack: entry.key }, "See its results"));
  const write = `compat recommended ${quoted(cells[0])} --table ${quoted(addressOf("."))} --to stack`;
  const image = row.is_recommended && folded("Build its image", command(`${write} && docker build --tag stack stack`), small(GET_COMPAT));
  fill("recommendations", h("div", { class: "scroll" }, table), results, installation(row), small(basis), image, caveatsOf(entry));
  if (wanted) results.nextElementSibling.scrollIntoView({ block: "nearest" });
}

function renderBreaks() {
  const packagesOf = ({ ranges }) => unique(ranges.flatMap(({ when }) => Object.keys(when)));
  const having = (name) => knownBreaks.filter((known) => packagesOf(known).includes(name));
  const [id, name] = [state.get("known"), state.get("package")];
  const option = (each) => new Option(`${each} (${having(each).length})`, each, false, !id && each === name);
  fill("package", new Option(`any (${knownBreaks.length})`, ""), unique(knownBreaks.flatMap(packagesOf)).sort().map(option));
  const shown = id ? knownBreaks.filter((known) => known.id === id) : name ? having(name) : knownBreaks;
  const items = more(shown.map((known) => breakItem(known)), id || name ? Infinity : FIRST_BREAKS, "further break");
  const note = id ? viewLink({ known: "" }, "Show the other breaks") : shown.length === 0 && `No known break names ${name}.`;
  fill("incompatibilities", items, note && h("p", { class: "bar" }, id && !chosenBreak() && `${id} is not in this table. `, note));
  byId("known").hidden = knownBreaks.length === 0;
  if (id) byId("known").scrollIntoView();
}
