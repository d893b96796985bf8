"""Reloads the config of a running worker."""

import signal


def reload_config(worker, toml=None):
    """Return the `reload` field of /health, once this reload has ended."""
    if toml is not None:
        (worker.directory / "config.toml").write_text(toml)
    previous = worker.http.get("/health").json().get("reload")
    worker.process.send_signal(signal.SIGHUP)

    def get_final_status():
        status = worker.http.get("/health").json().get("reload")
        return status != previous and status["state"] != "loading" and status

    return worker.wait_until(get_final_status)
