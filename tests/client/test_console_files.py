"""Serving the console's static files. Its behavior is tested in tests/browser."""

import httpx
import pytest


@pytest.mark.parametrize("path", ["/", "/console", "/console/", "/console/lib/api.js"])
def test_console_needs_no_key_and_has_security_headers(worker, path):
    response = httpx.get(worker.url + path, follow_redirects=True)
    assert response.status_code == 200
    assert ("javascript" if path.endswith(".js") else "html") in response.headers["content-type"]
    assert "default-src 'none'; script-src 'self';" in response.headers["content-security-policy"]
    assert response.headers["cross-origin-opener-policy"] == "same-origin"


def test_sample_is_a_small_ogg_opus_file(worker):
    content = httpx.get(f"{worker.url}/console/sample.opus").content
    assert content.startswith(b"OggS") and b"OpusHead" in content and len(content) < 60_000


@pytest.mark.parametrize("path", ["/console/missing.js", "/console/%2e%2e/__init__.py", "/consoles"])
def test_other_paths_return_404(worker, path):
    assert httpx.get(worker.url + path).status_code == 404
