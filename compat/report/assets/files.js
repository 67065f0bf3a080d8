// Locks and logs. They open in the page: a plain link to a log would download it, since few servers know that .log is
// text. Those of a compact folder are not files of their own, so the page holds them.

const isServed = location.protocol.startsWith("http");
const packedFiles = cached(async (id) => JSON.parse(await unpacked(id)));

// A merged table may hold anyone's records, so a link may lead only into the page's own folder.
function insideFolder(path) {
  if (!path || /^[/\s]|[:\\]|(^|\/)\.\.(\/|$)/.test(path)) return null;
  return path.toWellFormed().split("/").map(encodeURIComponent).join("/");
}

const fileLink = (label, file) => insideFolder(file) && viewLink({ file }, label, !index.is_compact && insideFolder(file));

async function textOf(path) {
  if (!index.is_compact) return fetch(insideFolder(path)).then((response) => response.ok && response.text(), () => null);
  if (path.startsWith("logs/")) return own(await packedFiles("logs"), path);
  const { pieces, locks } = await packedFiles("locks");
  return own(locks, path)?.split(" ").map((number) => pieces[number]).join("");
}

function fileView(path) {
  const href = insideFolder(path);
  const download = h("a", { href, download: path.split("/").at(-1) }, "Download");
  const shown = h("pre", { tabindex: 0 }, "Loading…");
  if (!href) return "That is no file of this table.";
  // A page on disk may not fetch the files beside it, but it may embed them.
  if (!isServed && !index.is_compact) return [download, h("object", { type: "text/plain", data: href }, "This file is not beside the page.")];
  textOf(path).then((text) => {
    shown.textContent = text || "This folder does not have that file.";
    if (index.is_compact) download.href = URL.createObjectURL(new Blob([text ?? ""]));
    if (path.startsWith("logs/")) shown.scrollTop = shown.scrollHeight;
  });
  return [download, shown];
}

// The address of a file in the page's folder, without any password that the page's own has.
const addressOf = (path) => (isServed ? location.origin : "file://") + new URL(path, location.href).pathname;

// pip reads a lock from a URL or a whole path, and curl reads either, so the command works in any folder.
function installCommand({ install, lock, is_recommended }) {
  if (index.is_compact && !is_recommended) {
    return `curl -fsSL ${quoted(addressOf(index.lock_archive))} | tar -xJ ${quoted(lock)} && ${install}`;
  }
  const address = addressOf(insideFolder(lock));
  return install.replace(lock, () => quoted(isServed ? address : decodeURIComponent(new URL(address).pathname)));
}

function installation(row) {
  if (!row.install || !insideFolder(row.lock)) return null;
  const note = ["Run that in a new virtual environment. ", fileLink("The lock", row.lock), ` is for ${row.lock_is_for}.`];
  return [command(installCommand(row)), small(note), row.image && command(`docker pull ${quoted(row.image)}`)];
}
