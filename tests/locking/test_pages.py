"""Answers that look like an index's and are not, and links that hold a credential."""

import json
import re

import pytest

from compat.errors import MachineError
from compat.locking import client
from compat.locking import index as index_module
from compat.locking.listing import parse_page
from compat.redact import without_credentials
from tests.locking import faults
from tests.locking.bench import served, stack
from tests.support.wheels import make_wheel

DAY = "2025-06-01"
RIGHT = {"app": "2.0.0", "lib": "2.0"}
PORTALS = [
    '<html><body>Sign in. <a href="/dl/vpn-client-4.2.zip">Get the VPN client</a></body></html>',
    '<html><body><form action="/auth?api-version=1.0">Sign in</form></body></html>',
    '<html><a href="/login">Login</a></html>',
    "<html><p>Useful links for staff</p></html>",
]


@pytest.fixture
def index(tmp_path):
    index = faults.Unsteady(tmp_path / "index")
    index.add("app", "2.0.0", requires=["lib"])
    index.add("lib", "1.0")
    index.add("lib", "2.0")
    yield index
    index.stop()


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    made = []
    for module in (client, index_module):
        monkeypatch.setattr(module, "pause", lambda *given: made.append(given))
    return made


def stored(bench):
    return "".join(path.read_text() for path in (bench.folder / "cache").rglob("*.json"))


@pytest.mark.parametrize("project", ["lib", None])
@pytest.mark.parametrize("text", [*PORTALS, '<html><body><a href="lib-1.0-py3-none-any.whl">lib</a>\n'])
def test_a_portal_or_a_page_cut_between_tags_is_refused(text, project):
    with pytest.raises(ValueError):
        parse_page(text, "https://example.org/", project)


@pytest.mark.parametrize(
    "head",
    [
        "<title>Links for my-lib</title>",
        "<title>root/pypi: links for my-lib</title>",  # devpi
        '<title>Simple Index</title><meta name="api-version" value="2" />',  # Artifactory
        "<title>Index of /simple/my-lib/</title>",
        "<title>Directory listing for /simple/my-lib/</title>",
    ],
)
@pytest.mark.parametrize("files", [[], ["My_Lib-1.0-py3-none-any.whl"], ["my.lib-1.0.zip"]])
def test_real_listings_are_read(head, files):
    links = "".join(f'<a href="../../f/{name}#md5=0">{name}</a>' for name in files)
    text = f'<html><head>{head}</head><body><a href="../">../</a>{links}</body></html>\n<!--SERIAL 1-->'
    assert [f.filename for f in parse_page(text, "https://example.org/s/my-lib/", "my-lib").files] == files


def test_a_portal_that_links_another_packages_file_is_asked_past(bench, index, monkeypatch):
    monkeypatch.setattr(faults, "LOGIN_PAGE", b'<a href="/vpn-4.2.tar.gz">vpn-4.2.tar.gz</a>')
    index.fail("simple/lib", "login", times=1)
    assert bench.pins("app=2.0.0", DAY, retries=1) == RIGHT


@pytest.mark.parametrize("is_cut", [False, True])
def test_metadata_with_no_stated_hash_counts_only_if_its_headers_end(bench, index, is_cut):
    answer = index._answer

    def unhashed(path):
        kind, body = answer(path) or (None, None)
        if path.endswith(".metadata"):
            body = body.partition(b"Requires-Dist")[0] if is_cut else body.rstrip() + b"\n\nAbout it."
        elif kind and "json" in kind:
            body = body.replace(b'"filename"', b'"core-metadata": true, "filename"')
        return kind and (kind, body)

    index._answer = unhashed
    assert bench.pins("app=2.0.0", DAY) == RIGHT
    assert any(path.endswith(".whl") for _, path in index.requests) == is_cut


@pytest.fixture
def with_builds(index):
    for build, label in (("", ""), ("cu126", "+cu126")):
        index.add("torch", f"2.6.0{label}", build=build)
        index.add("torchvision", f"0.21.0{label}", build=build, requires=["torch==2.6.0"])
    return index


def vision(bench):
    return bench.pins("torch=2.6.0 cuda=12.6", DAY, ["torchvision"])["torchvision"]


def test_a_lock_without_a_page_that_the_torch_index_refused_is_not_kept(bench, with_builds, pauses):
    with_builds.fail("whl/cu126/torchvision", 403)
    assert vision(bench) == "0.21.0" and pauses
    with_builds.fault = lambda path: None
    assert vision(bench) == "0.21.0+cu126"
    with_builds.requests.clear()
    assert vision(bench) == "0.21.0+cu126" and not with_builds.requests


@pytest.mark.parametrize("name", ["torch", "torchvision"])
def test_a_refused_page_that_the_torch_index_lists_is_an_error(bench, with_builds, name):
    answer, listing = with_builds._answer, ("text/html", b'<a href="torchvision/">torchvision</a>')
    if name == "torchvision":  # for torch, it is enough that the root lists the build
        with_builds._answer = lambda path: listing if path == "whl/cu126" else answer(path)
    with_builds.fault = lambda path: 403 if path == f"whl/cu126/{name}" else None
    with pytest.raises(MachineError, match=r"lists cu126.*refuses its page"):
        vision(bench)


@pytest.mark.parametrize("form", ["{url}?sig={key}", "/{key}{url}"])
def test_a_link_that_has_expired_is_asked_of_the_index_again(bench, index, form):
    answer, key = index._answer, "first"

    def signed(path):
        if "files/" in path:
            return answer(re.search(r"files/[^?]+", path)[0]) if key in path else None
        if not (found := answer(path)) or "json" not in found[0]:
            return found
        page = json.loads(found[1])
        for file in page["files"]:
            file["url"] = form.format(url=file["url"], key=key)
        return found[0], json.dumps(page).encode()

    index._answer = signed
    index.add("lib", "3.0")
    locker = bench.locker()
    assert locker.lock(stack("lib=3.0", DAY)).versions == {"lib": "3.0"}
    key = "second"  # during the run
    assert locker.lock(stack("lib=2.0", DAY)).versions == {"lib": "2.0"}
    key = "third"  # before the next run, which starts from the stored page
    assert bench.pins("lib=1.0", DAY) == {"lib": "1.0"}
    assert not re.search("sig=|first|second|third", stored(bench))


def test_a_signature_is_redacted():
    assert without_credentials("https://h/a.whl?se=1&sig=abc%3D") == "https://h/a.whl?se=1&sig=<secret>"


def test_a_token_in_the_indexs_path_is_sent_and_neither_stored_nor_shown(bench):
    token = "ghp_" + "a1B2" * 9
    folder = bench.folder / "site" / token / "simple/lib"
    make_wheel(folder, "lib", "1.0")
    with served(bench.folder / "site") as url:
        address = f"{url}/{token}/simple"
        assert bench.pins("lib=1.0", index=address) == {"lib": "1.0"}
        assert "lib-1.0" in stored(bench) and token not in stored(bench)
        (folder / "index.html").write_text(PORTALS[0])
        with pytest.raises(MachineError, match="<secret>/simple/lib/ is not a package index"):
            bench.locker(index=address).lock(stack("lib=1.0"))


@pytest.mark.parametrize("entry", ["127.0.0.1", "127.0.0.0/8", "*", "example.org"])
def test_uvs_no_proxy_is_honoured(bench, index, monkeypatch, entry):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    proxy = faults.Unsteady(bench.folder / "proxy")
    proxy.fail("", 502)
    (bench.folder / "uv.toml").write_text(f'http-proxy = "{proxy.url}"\nno-proxy = ["{entry}"]')
    try:
        if entry == "example.org":
            with pytest.raises(MachineError, match="502"):
                bench.pins("app=2.0.0")
        else:
            assert bench.pins("app=2.0.0") == RIGHT and not proxy.requests
        assert bench.uv().variables["NO_PROXY"] == entry
    finally:
        proxy.stop()
