// The controls above the grid. The status buttons are also the legend.

const kindsInTable = Object.keys(index.kinds).filter((kind) => entries.some((entry) => entry.kind === kind));

function kindButton(kind, number) {
  const chosen = chosenKinds();
  const pressed = chosen.includes(kind);
  const toggled = pressed ? chosen.filter((other) => other !== kind) : [...chosen, kind];
  return button(
    {
      "data-focus": `status ${kind}`,
      "aria-pressed": String(pressed),
      onclick: () => refilter({ status: toggled.join(",") || null }),
    },
    mark(kind),
    h("span", { class: "quiet" }, number.toLocaleString("en")),
  );
}

function dimensionChoice({ key, name, values }) {
  const chosen = state.get(key);
  // A link can ask for a version that the table no longer has; it must still show as the filter.
  const offered = chosen === null || values.includes(chosen) ? values : [chosen, ...values];
  const options = [[null, "any"], ...offered.map((value) => [value, valueLabel(value)])];
  const control = choice(name, key, options, chosen, (value) => refilter({ [key]: value }));
  control.classList.toggle("active", chosen !== null);
  return control;
}

function renderFilters() {
  const counts = countKinds(matching(["status"]));
  fill("kinds", kindsInTable.map((kind) => kindButton(kind, counts.get(kind) ?? 0)));

  const useful = (dimension) => dimension.values.length > 1 && [...axes, ...facts].includes(dimension);
  const offered = [...dimensions.values()].filter((dimension) => useful(dimension) || state.has(dimension.key));
  const known =
    chosenIncompatibility() &&
    button({ "aria-pressed": "true", onclick: () => refilter({ known: null }) }, "one incompatibility ×");
  fill("choices", offered.map(dimensionChoice), known);
  byId("clear").hidden = !FILTERS.some((key) => state.has(key));
}
