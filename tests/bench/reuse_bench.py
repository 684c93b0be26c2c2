"""What reuse saves, through a real server with the default model.

usage: ./dev python tests/bench/reuse_bench.py PROSE_FILE BENCHMARK [SERVE_FLAGS...]
"""

import random
import re
import sys
from pathlib import Path

from default_model import GREEDY, PATIENCE, TOKEN_BYTES, serve

CONTOUR = {"contourkv": {"keep": 0.25}}


def excerpt(server, prose, tokens, rng):
    """Whole words of the prose, as many as fit that many tokens."""
    words = prose.split()
    first = rng.randrange(len(words) - tokens)
    low, high = 1, tokens
    while low < high:
        middle = (low + high + 1) // 2
        fits = len(server.tokenize(prompt=" ".join(words[first : first + middle]))) <= tokens
        low, high = (middle, high) if fits else (low, middle - 1)
    return " ".join(words[first : first + low])


def asking(context, question):
    return {"context": context, "messages": [{"role": "user", "content": question}]}


def second_question(server, prose):
    context = excerpt(server, prose, 4000, random.Random(0))
    times = []
    for question in ("What is this text about?", "Who may copy the work?"):
        fields = asking(context, question)
        answer = server.generate(PATIENCE, **fields, eviction=CONTOUR, max_tokens=4)
        times.append(answer.timing.first_token_seconds)
        usage = answer.usage
        print(f"{usage.cached_tokens} of {usage.prompt_tokens} cached: {times[-1]:.3f} s")
    print(f"{times[0] / times[1]:.0f} times sooner")


def full_pool(server, prose):
    rng = random.Random(0)
    # With the template's prefix, each context has 2,000 tokens.
    contexts = [f"Text {i}. {excerpt(server, prose, 1971, rng)}" for i in range(15)]
    common = GREEDY | {"eviction": CONTOUR}
    for context in contexts:
        server.generate(PATIENCE, **asking(context, "What is it about?"), **common, max_tokens=4)
    streams = [
        server.stream(PATIENCE, **asking(context, "Who wrote it?"), **common, max_tokens=32)
        for context in contexts
    ]
    answers = [stream.result() for stream in streams]
    marks = [answer.cache.marks[0] for answer in answers]
    kept = sum(answer.usage.cached_tokens >= answer.cache.marks[0] for answer in answers)
    print(f"a pool of {server.pool_tokens()} tokens; contexts of {min(marks)} to {max(marks)}")
    print(f"{kept} of 15 were kept, and {server.info().peak_running} ran at once")


def chat(server, prose):
    sentences = re.split(r"(?<=\.) ", prose)[20:]
    evictions = {
        "none": {},
        "streaming": {"streaming": {"budget": 256}},
        "rkv": {"rkv": {"budget": 256}},
        "kvzap": {"kvzap": {}},
        "contourkv": CONTOUR,
    }
    for name, eviction in evictions.items():
        messages, prefilled = [], 0
        for sentence in sentences[:20]:
            messages.append({"role": "user", "content": f"Explain: {sentence}"})
            fields = {"messages": messages, "eviction": eviction, "cache_salt": name}
            answer = server.generate(PATIENCE, **fields, temperature=0, max_tokens=8)
            prefilled += answer.usage.prompt_tokens - answer.usage.cached_tokens
            messages.append({"role": "assistant", "content": answer.text})
        length = answer.usage.prompt_tokens
        print(
            f"{name}: {prefilled} prefilled for a chat of {length}, {prefilled / length:.2f} times"
        )


BENCHMARKS = {run.__name__: run for run in (second_question, full_pool, chat)}

if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[2] not in BENCHMARKS:
        sys.exit(f"{__doc__}\nBENCHMARK is one of {', '.join(BENCHMARKS)}")
    with serve("--kv-cache", 6 * 2000 * TOKEN_BYTES, *sys.argv[3:]) as running:
        BENCHMARKS[sys.argv[2]](running, " ".join(Path(sys.argv[1]).read_text().split()))
