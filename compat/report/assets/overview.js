// What the table says before anything is asked.

// A stack's name shows its commands. Those that cannot run on the card and driver in the box are struck out.
function renderRecommended(wanted) {
  const { basis, headers, stacks } = index.recommended;
  const entryOf = (stack) => runs.find(({ line }) => line === stack.line);
  const fits = (stack) => !reading.gpu || canRun(buildOf(entryOf(stack).versions), reading.gpu);
  const chosen = wanted ?? stacks.find(fits) ?? stacks[0];
  byId("recommended").hidden = !chosen;
  if (!chosen) return;
  const name = (stack) => button({ class: "link", "aria-pressed": String(stack === chosen), onclick: () => renderRecommended(stack) }, stack.cells[0]);
  const line = (stack) => h("tr", { class: !fits(stack) && "unfit" }, [name(stack), ...stack.cells.slice(1)].map((cell) => h("td", {}, cell)));
  const table = h("table", {}, h("tr", {}, headers.map((text) => h("th", { scope: "col" }, text))), stacks.map(line));
  const entry = entryOf(chosen);
  const results = h("p", { class: "small" }, `${chosen.caption} `, stackLink(entry.key, "See its results"));
  const commands = chosen.commands?.map(command) ?? installation(rowOf(entry));
  fill("recommendations", h("p", { class: "quiet small" }, basis), h("div", { class: "scroll" }, table), results, commands, caveatsOf(entry));
}

function renderOverview() {
  fill("examples", index.examples.length > 0 && ["For example: ", spaced(index.examples.map((text) => askLink(text, text)))]);
  byId("formats").hidden = !index.has_files;
  byId("known").hidden = knownBreaks.length === 0;
  fill("incompatibilities", more(knownBreaks.map((known) => breakItem(known)), FIRST_BREAKS, "further break"));
}
