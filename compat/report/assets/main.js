// Start-up and the keyboard.

const TYPING_PAUSE_MS = 120;

// Rendering replaces the controls, so the one that had the focus is found again by name.
function render() {
  const focused = document.activeElement?.dataset.focus;
  const text = state.get("q") ?? "";
  if (text !== reading.text) {
    const read = readBox(text);
    reading = { text, ...read, answer: read.question && answerTo(read.question) };
    renderAnswer();
    renderRecommended();
  }
  // Drawing takes longest, so the charts are kept until what they show changes.
  if (reading.pair !== state.get("pair")) renderCharts();
  reading.pair = state.get("pair");
  renderList();
  if (focused) document.querySelector(`[data-focus="${CSS.escape(focused)}"]`)?.focus();
}

function followUrl() {
  state = new URLSearchParams(location.hash.slice(1));
  byId("search").value = state.get("q") ?? "";
  render();
  showOpenRow();
}

let typing;
byId("search").addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  const search = () => refilter({ q: target.value || null, pair: null, known: null }, { replace: state.has("q") });
  typing = setTimeout(search, TYPING_PAUSE_MS);
});
// The answer is already there. A new line, with Shift, makes the text a file.
byId("search").addEventListener("keydown", (event) => event.key === "Enter" && !event.shiftKey && event.preventDefault());
byId("clear").addEventListener("click", () => {
  clearFilters();
  byId("kinds").querySelector("button")?.focus();
});
byId("skip").addEventListener("click", () => (document.querySelector("#stacks .summary button") ?? byId("matches")).focus());
byId("pair").addEventListener("change", ({ target }) => update({ pair: target.value }));
addEventListener("keydown", (event) => {
  if (event.target.matches("textarea, select") || event.ctrlKey || event.metaKey || byId("log").open) return;
  if (event.key === "/") {
    event.preventDefault();
    byId("search").focus();
  } else if (event.key === "Escape") {
    const opened = document.querySelector("#stacks [aria-expanded=true]");
    opened?.focus();
    opened?.click();
    if (opened && document.activeElement === document.body) byId("matches").focus();
  }
});
addEventListener("hashchange", followUrl);

renderOverview();
followUrl();
document.body.dataset.ready = Math.round(performance.now());
