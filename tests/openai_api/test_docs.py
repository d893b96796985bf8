import sys

from tests.openai_api.snippets import extract_snippet, run_command


def test_python_example_runs(worker, tmp_path):
    assert (
        "market"
        in run_command(tmp_path, sys.executable, "-c", extract_snippet(worker, "openai.md", "Python")).lower()
    )


def test_curl_example_runs(worker, tmp_path):
    subtitles = run_command(tmp_path, "sh", "-ec", extract_snippet(worker, "openai.md", "curl"))
    assert subtitles.startswith("1\n00:00:0")
    assert "market" in subtitles.lower()


def test_openapi_document_has_actual_errors_and_security(worker):
    paths = worker.http.get("/openapi.json").json()["paths"]
    operations = [operation for methods in paths.values() for operation in methods.values()]
    assert not any("422" in operation["responses"] for operation in operations)
    assert "$defs" not in str(paths)
    assert "security" not in paths["/health"]["get"]
    operation = paths["/v1/audio/transcriptions"]["post"]
    assert {"bearer": []} in operation["security"]
    form = operation["requestBody"]["content"]["multipart/form-data"]["schema"]
    assert (form["required"], form["properties"]["file"]["format"]) == (["file"], "binary")
