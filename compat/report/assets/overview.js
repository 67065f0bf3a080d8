// What the table says before anything is asked.

const FIRST_INCOMPATIBILITIES = 4;

function headlineCard({ line, passed }) {
  const entry = runs.find((each) => each.line === line);
  const row = rowOf(entry);
  const skipped = row.results.filter((result) => result.outcome === "skipped").length;
  return h(
    "article",
    { class: `headline panel ${entry.kind}` },
    h("div", { class: "title" }, h("h3", {}, entry.hardware), verdict(entry)),
    versionList(entry, [...packages.values()].filter(({ name }) => entry.named.includes(name) || PSEUDO.includes(name))),
    installation(row),
    caveatsOf(entry),
    h(
      "p",
      { class: "evidence quiet small" },
      spaced([
        `Passed ${passed}`,
        skipped > 0 && `${skipped} skipped`,
        entry.date,
        fileLink("lock", row.lock),
        stackLink(entry.key, "details"),
      ]),
    ),
  );
}

function absenceCard(device) {
  const tried = entries.some((entry) => entry.device === device && entry.kind !== "untested");
  const name = deviceName(device);
  return h(
    "article",
    { class: "headline absent" },
    h("h3", {}, name),
    mark("untested", tried ? `No stack is known to be good on ${name}` : `Nothing here was tested on ${name}`),
    device === "cuda" && h("p", { class: "quiet small" }, "A pass on CPU says nothing about GPUs."),
  );
}

// Questions that this table has something to say about.
function examples() {
  const releases = ({ when }) => Object.entries(when).map(([name, span]) => `${name} ${span[0]}`).join(" ");
  const known = statements.find(({ when, sure }) => sure && Object.keys(when).length === 2 && Object.values(when).every(([low]) => low !== ABSENT));
  const [first, second] = chartNames() ?? [];
  const middle = (name) => mappedReleases(name)[mappedReleases(name).length >> 1];
  const range = first && `${second} ${seriesOf(middle(second))} ${first}>=${seriesOf(middle(first))}`;
  const errors = statements.map(({ reason }) => reason.replace(/^[\w.-]+ needs [^:]*: /, ""));
  return present([known && releases(known), range, errors.find((error) => error.length < 60)]);
}

function renderOverview() {
  fill("scope", index.scope);
  fill("tally", index.tally);
  const asks = examples().map((text) => button({ class: "link", onclick: () => ask(text) }, text));
  fill("examples", asks.length > 0 && ["For example: ", spaced(asks)]);
  byId("formats").hidden = !index.has_files;

  const best = index.headlines;
  const lacking = (device) => !best.some((each) => each.device === device);
  const cpuLacking = lacking("cpu") && entries.some((entry) => entry.device === "cpu");
  fill("headlines", best.map(headlineCard), cpuLacking && absenceCard("cpu"), lacking("cuda") && absenceCard("cuda"));

  byId("known").hidden = statements.length === 0;
  fill("incompatibilities", more(statements.map((known) => breakItem(known)), FIRST_INCOMPATIBILITIES, "further break"));
}
