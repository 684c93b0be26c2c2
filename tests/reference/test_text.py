"""The tokenizer, the chat templates and the marks, against tokenizers and transformers."""

import json
import os
import random
import subprocess
from pathlib import Path

import jinja2
import pytest
import tokenizers
from transformers import AutoTokenizer

import checkpoints
import text_cases
from text_cases import say
from tool_checkpoints import TOOL

PROBE = Path(
    os.environ.get("WINNOW_BIN", Path(__file__).parents[2] / "build/cpu/bin"), "text_probe"
)
DOCUMENT = "\n\n".join(f"Section {i}. The cafe\u0301 opens at {i} o'clock." for i in range(60))


class Pair:
    """Our implementation and the reference, over the same files."""

    def __init__(self, name, process):
        self.name = name
        self.process = process
        folder = checkpoints.tokenizer_folder(name)
        self.chat = AutoTokenizer.from_pretrained(folder)
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))

    def ask(self, **query):
        print(json.dumps(query), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def build(self, **request):
        prompt = self.ask(request=request)
        assert "error" not in prompt
        return prompt

    def render(self, messages, **arguments):
        messages = [
            m | {"reasoning_content": m["reasoning"]} if "reasoning" in m else m for m in messages
        ]
        return self.chat.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, **arguments
        )

    def encode(self, text, *, bos=False, specials=True):
        self.tokenizer.encode_special_tokens = not specials
        return self.tokenizer.encode(text, add_special_tokens=bos).ids

    def decode(self, ids):
        return self.tokenizer.decode(ids, skip_special_tokens=False)


@pytest.fixture(scope="module", params=checkpoints.TOKENIZERS)
def pair(request):
    command = [PROBE, checkpoints.tokenizer_folder(request.param)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **pipes) as process:
        yield Pair(request.param, process)
    assert process.returncode == 0


@pytest.fixture(scope="module")
def texts():
    return text_cases.TEXTS + text_cases.RUNS + text_cases.random_texts(600)


def test_token_ids(pair, texts):
    for text in texts:
        assert pair.build(prompt=text)["tokens"] == pair.encode(text, bos=True), ascii(text[:200])
    for text in text_cases.TEXTS:
        assert pair.ask(text=text) == pair.encode(text, specials=False), ascii(text)


def test_decoding(pair):
    rng, size = random.Random(0), pair.tokenizer.get_vocab_size()
    # The low ids are single bytes, which make broken characters; the high ones are added tokens.
    ranges = [range(300), range(300), range(size), range(size - 30, size + 5)]
    for _ in range(300):
        ids = [rng.choice(rng.choice(ranges)) for _ in range(20)]
        assert pair.ask(decode=ids) == pair.tokenizer.decode(ids, skip_special_tokens=True), ids


def test_chats(pair):
    for messages in text_cases.CHATS:
        for arguments in text_cases.ARGUMENTS:
            request = {"messages": messages, "chat_template_kwargs": arguments}
            try:
                expected = pair.render(messages, **arguments)
            except jinja2.TemplateError as error:
                assert error.message in pair.ask(request=request)["error"]
                continue
            prompt = pair.build(**request)
            assert prompt["tokens"] == pair.encode(expected), request
            assert prompt["starts_in_reasoning"] == expected.endswith("<think>\n")


def test_tool_calls(pair):
    rendered = 0
    for messages in text_cases.tool_chats():
        for arguments in text_cases.ARGUMENTS:
            variables = {"messages": messages, "tools": None, "add_generation_prompt": True}
            variables |= pair.chat.special_tokens_map | arguments
            ours = pair.ask(template=pair.chat.chat_template, variables=variables)
            try:
                expected = pair.render(messages, **arguments)
            except (jinja2.TemplateError, TypeError):
                assert isinstance(ours, dict), variables
                continue
            assert ours == expected
            rendered += 1
    assert rendered >= 30


def agent_request(messages, tools):
    """Our fields for a chat in the form that transformers takes."""

    def flat(call):
        function = call["function"]
        return function | {"id": call["id"], "arguments": json.dumps(function["arguments"])}

    return {
        "messages": [m | {"tool_calls": [*map(flat, m.get("tool_calls", []))]} for m in messages],
        "tools": [json.dumps(tool, indent=1) for tool in tools],
    }


def test_chats_with_tools(pair):
    tools = [TOOL, {"type": "function", "function": {"name": "now"}}]
    if pair.name in ("smollm2", "r1-distill"):
        for offered, field in ((tools, "tools"), ([], "messages[1].tool_calls")):
            error = pair.ask(request=agent_request(text_cases.AGENT_CHATS[1], offered))["error"]
            assert error.startswith(f"{field}: the model's chat template would leave this out")
        return
    for messages in text_cases.AGENT_CHATS:
        for arguments in ({}, {"enable_thinking": False, "tools_in_user_message": False}):
            request = agent_request(messages, tools) | {"chat_template_kwargs": arguments}
            try:
                expected = pair.render(messages, tools=tools, **arguments)
            except jinja2.TemplateError as error:
                assert error.message in pair.ask(request=request)["error"]
                continue
            prompt = pair.build(**request)
            assert prompt["tokens"] == pair.encode(expected), request
            assert len(prompt["marks"]) == sum(m["role"] in ("user", "tool") for m in messages)

    assert_no_added_token_can_be_typed(pair)


def assert_no_added_token_can_be_typed(pair):
    """In a tool, a call or a result."""
    added = pair.tokenizer.get_added_tokens_decoder()

    def build(text):
        tools = [{"type": "function", "function": {"name": text, "parameters": {text: [text]}}}]
        calls = [text_cases.call({text: text}, name=text)]
        messages = [say("user", "a"), say("assistant", "", tool_calls=calls), say("tool", text)]
        tokens = pair.build(**agent_request(messages, tools))["tokens"]
        assert pair.decode(tokens) == pair.render(messages, tools=tools)
        return [i for i in tokens if i in added]

    assert build("".join(token.content for token in added.values())) == build("a")


@pytest.mark.parametrize("pair", checkpoints.TOKENIZERS[:1], indirect=True)
@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_jinja(pair):
    for source in text_cases.SNIPPETS:
        expected = pair.render([say("user", "")], chat_template=source, **text_cases.VARIABLES)
        assert pair.ask(template=source, variables=text_cases.VARIABLES) == expected, source


def test_typed_special_tokens_stay_text(pair):
    added = pair.tokenizer.get_added_tokens_decoder()
    turns = {i for i, t in added.items() if t.special or t.content.startswith(("<｜U", "<｜A"))}

    def request(text):
        messages = [say(role, text) for role in ("system", "user", "assistant", "tool", "user")]
        return {"messages": messages, "chat_template_kwargs": {"date_string": text}}

    typed = request("".join(added[i].content for i in sorted(turns)))
    ours, harmless = pair.build(**typed)["tokens"], pair.build(**request("a"))["tokens"]
    assert pair.decode(ours) == pair.render(typed["messages"], **typed["chat_template_kwargs"])
    assert [i for i in ours if i in turns] == [i for i in harmless if i in turns]


def test_frame(pair):
    prefix, suffix = pair.render([say("user", "TEXT")], enable_thinking=False).split("TEXT")
    assert pair.ask(frame=True) == {"prefix": pair.encode(prefix), "suffix": pair.encode(suffix)}


def test_marks_and_task(pair):
    def place(messages, words):
        """The number of tokens before `words`."""
        return len(pair.encode(pair.render(messages).partition(words)[0]))

    short = [say("system", "Be brief."), say("user", "Alpha one")]
    prompt = pair.build(messages=short)
    assert prompt["marks"] == [place(short, "Alpha")]
    assert prompt["task_end"] == place(short, "Alpha") + len(pair.encode("Alpha one"))

    chat = [say("user", DOCUMENT + "\n\nWhen?\n"), say("assistant", "Soon."), say("user", "Why?")]
    prompt = pair.build(messages=chat)
    assert prompt["tokens"] == pair.encode(pair.render(chat))
    first, second = prompt["marks"]
    assert pair.decode(prompt["tokens"][first:]).startswith("When?")
    assert second == place(chat, "Why?")
    assert prompt["task_end"] == place(chat, "Section 0")
    before = pair.build(messages=chat[:1])
    assert before["marks"] == [first]
    assert before["tokens"][:first] == prompt["tokens"][:first]

    prompt = pair.build(messages=[{"role": "user", "parts": [DOCUMENT, "When?\n\nAnd why?"]}])
    joined = [say("user", DOCUMENT + "\nWhen?\n\nAnd why?")]
    assert prompt["tokens"] == pair.encode(pair.render(joined))
    assert prompt["marks"] == [place(joined, "When?")]

    prompt = pair.build(messages=[say("user", DOCUMENT.replace("\n", " ") + " End")])
    assert prompt["tokens"][prompt["marks"][0] :] == pair.encode(
        pair.render([say("user", "End")]).partition("End")[2]
    )

    # Llama's templates quote a tool's answer as JSON.
    chat = [say("user", "Hi"), say("assistant", "Wait."), say("tool", DOCUMENT + "\n\nTotal")]
    prompt = pair.build(messages=chat)
    rest = pair.decode(prompt["tokens"][prompt["marks"][1] :])
    assert rest.startswith("Total")


def test_named_context(pair):
    prefix, rest = pair.render([say("user", "CONTEXT\n\nWhen?")]).split("CONTEXT")
    prompt = pair.build(context=DOCUMENT, messages=[say("user", "When?")])
    context = pair.encode(prefix) + pair.encode(DOCUMENT)
    assert prompt["tokens"] == context + pair.encode(rest)
    assert prompt["marks"] == [prompt["context_end"]] == [len(context)]
    assert prompt["task_end"] == len(pair.encode(prefix))

    prompt = pair.build(context="The wor", prompt="ld")
    context = pair.encode("The wor", bos=True)
    assert prompt["tokens"] == context + pair.encode("ld")
    assert prompt["marks"] == [prompt["context_end"]] == [len(context)]
