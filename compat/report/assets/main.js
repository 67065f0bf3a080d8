// Start-up, the theme and the keyboard.

const TYPING_PAUSE_MS = 120;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function renderTheme() {
  const system = prefersDark.matches ? "dark" : "light";
  const theme = ["light", "dark"].includes(state.get("theme")) ? state.get("theme") : system;
  const other = theme === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = other === "dark" ? "Dark" : "Light";
  byId("theme").onclick = () => update({ theme: other === system ? null : other }, { replace: true });
}

// Rendering replaces the controls, so the one that had the focus is found again by name.
function render() {
  const focused = document.activeElement?.dataset.focus;
  readQuestion();
  renderTheme();
  renderAnswer();
  renderChart();
  renderFilters();
  renderGrid();
  renderList();
  if (focused) document.querySelector(`[data-focus="${CSS.escape(focused)}"]`)?.focus();
}

function followUrl() {
  readState();
  byId("search").value = state.get("q") ?? "";
  byId("by-version").open ||= ["x", "y", ...dimensions.keys()].some((key) => state.has(key));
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
byId("by-version").addEventListener("toggle", renderGrid);
byId("grid").addEventListener("keydown", moveInGrid);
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
prefersDark.addEventListener("change", renderTheme);

readState();
readQuestion();
renderOverview();
followUrl();
document.body.dataset.ready = Math.round(performance.now());
