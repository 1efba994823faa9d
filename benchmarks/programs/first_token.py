"""For each line, which gives a prompt's size, prints the seconds to a model's first token."""

import http.client
import json
import os
import sys
import time
from urllib.parse import urlsplit

base = urlsplit(os.environ["OPENAI_BASE_URL"])
headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
connection = http.client.HTTPConnection(base.netloc)

for line in sys.stdin:
    messages = [
        {"role": "user", "content": os.urandom(200).hex(" ", 2)} for _ in range(int(line) // 500)
    ]
    body = json.dumps({"model": "m", "stream": True, "messages": messages}).encode()
    began = time.perf_counter()
    connection.request("POST", f"{base.path}/chat/completions", body, headers)
    response = connection.getresponse()
    first, seconds = response.readline(), time.perf_counter() - began
    assert b"Hello" in first and b"[DONE]" in response.read(), first
    print(seconds, flush=True)
