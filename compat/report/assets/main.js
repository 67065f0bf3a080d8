// Start-up, typing, and drawing each part of the page when what it shows changes.

const ANSWER_AFTER_MS = 120;
const NEW_QUESTION_AFTER_MS = 2000;

// Each part, with the keys of the address that it depends on.
const PARTS = new Map([
  [renderAnswer, ["q"]],
  [renderRecommended, ["q"]],
  [renderCharts, ["q", "pair"]],
  [renderList, [...FILTERS, "rows"]],
  [renderBreaks, ["known", "package"]],
  [() => renderDialog("stack", stackView), ["stack"]],
  [() => renderDialog("file", fileView), ["file"]],
]);
let drawn = null; // the state that the page shows

function render() {
  // Drawing replaces the controls, so the one that had the focus is found again by name.
  const focused = document.activeElement?.dataset.focus;
  const hasChanged = (key) => !drawn || drawn.get(key) !== state.get(key);
  if (hasChanged("q")) {
    reading = readBox(state.get("q") ?? "");
    reading.answer = reading.question && answerTo(reading.question);
    if (!typing) byId("search").value = state.get("q") ?? "";
  }
  for (const [draw, keys] of PARTS) if (keys.some(hasChanged)) draw();
  drawn = new URLSearchParams(state);
  if (focused) document.querySelector(`[data-focus="${CSS.escape(focused)}"]`)?.focus();
}

function renderDialog(key, view) {
  const [dialog, wanted] = [byId(key), state.get(key)];
  if (!wanted) return dialog.close();
  fill(key, h("div", { class: "title" }, h("code", {}, wanted), button({ onclick: () => dialog.close() }, "Close")), view(wanted));
  dialog.onclose = () => !dialog.open && state.has(key) && update({ [key]: null });
  if (!dialog.open) dialog.showModal();
}

function followUrl() {
  clearTimeout(typing);
  typing = null;
  state = new URLSearchParams(location.hash.slice(1));
  render();
}

// A pause, a paste, or typing over the text starts a new question, and Back returns to the one before.
let [typing, lastTyped, isNewQuestion] = [null, 0, true];
byId("search").addEventListener("beforeinput", ({ target, inputType, timeStamp }) => {
  const startsOver = target.value === "" || target.selectionStart < target.selectionEnd || inputType === "insertFromPaste";
  isNewQuestion ||= startsOver || timeStamp - lastTyped > NEW_QUESTION_AFTER_MS;
  lastTyped = timeStamp;
});
byId("search").addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    // A box that was only emptied on the way to the next question is nothing to go back to.
    refilter({ q: target.value, known: null }, { replace: !isNewQuestion || history.state === "emptied" });
    if (!target.value) history.replaceState("emptied", "");
    [typing, isNewQuestion] = [null, false];
  }, ANSWER_AFTER_MS);
});
byId("clear").addEventListener("click", () => {
  refilter({ q: null, status: null, known: null });
  byId("kinds").querySelector("button")?.focus();
});
byId("skip").addEventListener("click", () => (document.querySelector("#stacks .summary button") ?? byId("matches")).focus());
byId("pair").addEventListener("change", ({ target }) => update({ pair: target.value }));
byId("package").addEventListener("change", ({ target }) => update({ package: target.value, known: null }));
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("textarea, select") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  byId("search").focus();
});
addEventListener("hashchange", followUrl);

fill("examples", index.examples.length > 0 && ["For example: ", spaced(index.examples.map((text) => askLink(text, text)))]);
byId("formats").hidden = index.is_compact;
followUrl();
if (state.has("package")) byId("known").scrollIntoView();
document.body.dataset.ready = Math.round(performance.now());
