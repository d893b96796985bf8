"""Traffic on every protocol, with aborted connections and reloads. Fails on errors or memory growth."""

import argparse
import itertools
import statistics
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import psutil

from bench.soak_clients import build_clients
from gateway.utils.system import raise_open_file_limit
from testing.fake_chat import FakeChatServer
from testing.worker import PRELOADED_CONFIG, Worker

# The high max_load prevents rejections for load, because admission is not under test.
CONFIG = "limits.max_load = 100\n" + PRELOADED_CONFIG
MODULES = tuple(tomllib.loads(CONFIG)["modules"])
CONFIG += """
[wyoming]
listen = "127.0.0.1:0"
[modules.agent]
type = "Agent"
path = "/api/chat"
llm = { url = "$LLM_URL", model = "scripted" }
"""
MAX_MEMORY_GROWTH = 0.05  # relative, per process, from the second sixth of the run to the last


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    deadline = time.monotonic() + (seconds := 60 * parser.parse_args().minutes)
    raise_open_file_limit()
    iteration_counts: Counter[str] = Counter()

    def run_client(name: str, send_request: Callable[[int], None], interval_seconds: float) -> None:
        for iteration in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
            send_request(iteration)
            iteration_counts[name] += 1
            time.sleep(interval_seconds)

    with (
        tempfile.TemporaryDirectory() as directory,
        FakeChatServer() as chat,
        Worker(directory, CONFIG, env={"LLM_URL": chat.url}) as server,
        ThreadPoolExecutor(16) as pool,
    ):
        processes = {name: server.get_engine_process(name) for name in MODULES}
        processes["server"] = psutil.Process(server.process.pid)
        samples: dict[str, list[float]] = {name: [] for name in processes}
        clients = [pool.submit(run_client, name, *client) for name, client in build_clients(server).items()]
        while time.monotonic() < deadline:
            time.sleep(seconds / 120)
            for name, process in processes.items():
                memory = process.memory_info()
                # Exclude file-backed pages: the kernel may evict them, which would hide growth.
                samples[name].append((memory.rss - memory.shared) / 2**20)
            summary = ", ".join(f"{name} {sizes[-1]:.0f} MB" for name, sizes in samples.items())
            descriptor_count = processes["server"].num_fds()
            print(f"{summary}; {descriptor_count} fds; {iteration_counts.total()} iterations", flush=True)
        for client in clients:
            client.result()
        assert "Traceback" not in server.output, server.output[server.output.find("Traceback") :][:3000]
        server.wait_until(lambda: not any(server.get_module_health(name)["used_slots"] for name in MODULES))
    print(dict(iteration_counts))
    growing_processes = []
    for name, sizes in samples.items():
        window_size = len(sizes) // 6
        early = statistics.median(sizes[window_size : 2 * window_size])
        late = statistics.median(sizes[-window_size:])
        print(f"{name}: {early:.0f} MB early, {late:.0f} MB late")
        growing_processes += [name] if late > early * (1 + MAX_MEMORY_GROWTH) else []
    raise SystemExit(f"memory grew in: {', '.join(growing_processes)}" if growing_processes else 0)


if __name__ == "__main__":
    main()
