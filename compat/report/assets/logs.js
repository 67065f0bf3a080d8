// A log opens in the page. As a plain link it would be downloaded, since few servers know that .log is text.

function logLink(path, label = "log") {
  const href = insideFolder(path);
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    showLog(href);
  };
  return href && h("a", { href, onclick }, label);
}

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
