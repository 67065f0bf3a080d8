// A log opens in the page. As a plain link it would be downloaded, since few servers know that .log is text.

const logLink = (path, label = "log") => insideFolder(path) && pageLink(insideFolder(path), label, () => showLog(insideFolder(path)));

async function showLog(href) {
  const text = h("pre", { tabindex: 0 }, "Loading…");
  // A page on disk may not fetch the files beside it, but it may embed them.
  const body = isServed ? text : h("object", { type: "text/plain", data: href }, "This log is not beside the page.");
  fill("log", h("div", { class: "title" }, h("a", { href, download: "" }, href), button({ onclick: () => byId("log").close() }, "Close")), body);
  byId("log").showModal();
  if (!isServed) return;
  const response = await fetch(href).catch(() => null);
  text.textContent = response?.ok ? await response.text() : "The server did not give this log.";
  text.scrollTop = text.scrollHeight;
}
