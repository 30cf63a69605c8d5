"""A stand-in for `vllm serve`, in the standard library of Python 3.8: `toy_server.py --port N`.

It has /health, /metrics and POST /v1/completions. A word in the prompt picks the behaviour:
CRASH kills the server, DEADLOCK blocks it for ever while /health still answers, ERROR gives a 500,
and PAIR crashes only when two such requests overlap. `"stream": true` streams the words back.
"""

import argparse
import json
import os
import sys
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PATH = os.path.abspath(__file__)
engine = threading.Lock()
pair = threading.Barrier(2)
running = set()
generated = []


def schedule(prompt):
    with engine:
        if "DEADLOCK" in prompt:
            preempt()
        if "CRASH" in prompt:
            raise RuntimeError("block table is out of step with the batch")


def preempt():
    with engine:
        pass


def generate(prompt):
    if "PAIR" in prompt:
        try:
            pair.wait(timeout=30)
        except threading.BrokenBarrierError:
            pair.reset()
        else:
            raise RuntimeError("two requests share one slot")
    schedule(prompt)
    words = prompt.upper().split()
    generated.append(len(words))
    return words


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_request(self, code="-", size="-"):
        sys.stdout.write(f'INFO:     127.0.0.1:1 - "{self.requestline}" {code}\n')
        sys.stdout.flush()

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def stream(self, words):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in [f"data: {word}\n\n".encode() for word in [*words, "[DONE]"]] + [b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))

    def do_GET(self):
        metrics = (
            f'vllm:num_requests_running{{engine="0"}} {len(running)}\n'
            f'vllm:generation_tokens_total{{engine="0"}} {sum(generated)}\n'
        )
        pages = {"/health": "", "/metrics": metrics}
        self.answer(200 if self.path in pages else 404, pages.get(self.path, ""))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "ERROR" in request["prompt"]:
            return self.answer(500, '{"error": {"message": "sampler gave no token"}}')
        running.add(self)
        try:
            words = generate(request["prompt"])
        except RuntimeError:
            sys.stderr.write(traceback.format_exc())
            sys.stderr.flush()
            os._exit(1)
        running.discard(self)
        if request.get("stream"):
            return self.stream(words)
        return self.answer(200, json.dumps({"choices": [{"text": " ".join(words)}]}))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--hang-at-start", action="store_true")
    options = parser.parse_args()
    while options.hang_at_start:
        print("Waiting for 1 local core engine proc(s) to start.", flush=True)
        time.sleep(0.2)
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer((options.host, options.port), Handler)
    print("INFO:     Application startup complete.", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
