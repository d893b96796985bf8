"""A scripted server with OpenAI's streaming chat completions API, for tools, faults and timing."""

import json
import re
import select
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DEFAULT_TEXT = "Sure, I can help with that. What is your account number?"


@dataclass
class ScriptedReply:
    text: str = DEFAULT_TEXT
    tool_calls: list = field(default_factory=list)  # (name, arguments) pairs
    finish_reason: str | None = None  # None: "stop" or "tool_calls"
    first_token_seconds: float = 0.0
    stalls_at_end: bool = False  # it waits for the client to disconnect
    is_cut_off: bool = False
    status: int = 200  # otherwise `text` is the error message


class FakeChatServer(ThreadingHTTPServer):
    """Answers with `replies` in order, and then with `respond(request body)`."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reset()

    def reset(self):
        self.replies, self.requests, self.headers, self.aborted_requests = deque(), [], [], []
        self.respond = lambda body: ScriptedReply()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def find_request_error(messages):
    """OpenAI's server rejects tool calls and outputs that do not pair up."""
    pending_ids = set()
    for message in [*messages, {"role": "user"}]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in pending_ids:
                return "a tool message must answer a preceding tool call"
            pending_ids.remove(message["tool_call_id"])
        elif pending_ids:
            return "a tool call must be followed by its tool message"
        pending_ids |= {call["id"] for call in message.get("tool_calls", [])}
    return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):  # a client may reset an idle connection
            super().handle()

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(body)
        server.headers.append(self.headers)
        reply = server.replies.popleft() if server.replies else server.respond(body)
        if self.path != "/v1/chat/completions":
            reply = ScriptedReply("not found", status=404)
        elif error := find_request_error(body["messages"]):
            reply = ScriptedReply(error, status=400)
        try:
            self._send_stream(reply, body) if reply.status == 200 else self._send_error(reply)
        except ConnectionError:
            server.aborted_requests.append(body)
            self.close_connection = True

    def _send_error(self, reply):
        data = json.dumps({"error": {"message": reply.text, "type": "invalid_request_error"}}).encode()
        self.send_response(reply.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _send_stream(self, reply, body):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self._sleep(reply.first_token_seconds)
        self._send_delta({"role": "assistant", "content": None})
        tokens = re.findall(r"\s*\w{1,5}|\s*\W", reply.text)
        for token in tokens:
            self._send_delta({"content": token})
        for index, (name, arguments) in enumerate(reply.tool_calls):
            first = {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": ""}}
            self._send_delta({"tool_calls": [{"index": index} | first]})
            for piece in re.findall(".{1,6}", arguments):
                self._send_delta({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        self._sleep(300 * reply.stalls_at_end)
        if reply.is_cut_off:
            self.close_connection = True
            return
        self._send_delta({}, reply.finish_reason or ("tool_calls" if reply.tool_calls else "stop"))
        if body.get("stream_options", {}).get("include_usage"):
            usage = {"prompt_tokens": 20, "completion_tokens": len(tokens), "total_tokens": 20 + len(tokens)}
            self._send_chunk([], usage=usage)
        self._write_data("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def _sleep(self, seconds):
        if seconds and select.select([self.connection], [], [], seconds)[0]:
            raise ConnectionResetError

    def _send_delta(self, delta, finish_reason=None):
        self._send_chunk([{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _send_chunk(self, choices, **fields):
        chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
        self._write_data(json.dumps(chunk | {"choices": choices} | fields))

    def _write_data(self, payload):
        data = f"data: {payload}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
