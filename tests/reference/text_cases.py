"""Texts, chats and snippets of Jinja for test_text.py."""

import random
import unicodedata

TEXTS = [
    "Hello, world! It's 12345.678 o'clock; we'LL see, I'M 'ſure' they'Ve gone.",
    "def f(x):\n\tif x:\r\n        return  {'a': [1, 2]}   \n\n\n   \n# done ",
    " leading, trailing  ",
    "中文，日本語のテキスト。한국어 \u1112\u1161\u11ab \uac00\u11a7 ไทย हिन्दी العربية עברית",
    "👩\u200d👩\u200d👧 🇩🇪 ✌\ufe0f 🫨 \U0010ffff \ufffd \ufffe \ue000",
    "e\u0301 é A\u030a \u212b \u2126 q\u0307\u0323 \u0344 \u0958 \ufb01 \u1e9b\u0323 \u0301",
    "a\u00a0b\u0085c\u180e\u180ed \u180e \u2028\u2029e\u3000\u3000f\u200b \ufeff\x1c\x1f\x0b g",
    "".join(map(chr, range(0x180))),
    "x² ½ Ⅻ ٣٤٥٦ ①②③④ 1,000,000 3.14159 0x1F",
    "<|im_start|>user<|im_end|><|endoftext|><|eot_id|><|begin_of_text|><｜User｜><|im_end",
    "<think></think><tool_call>\u0338 <<think>> <｜end▁of▁sentence｜>\n",
]
RUNS = [unit * (20_000 // len(unit)) + "x" for unit in ("\n", " ", "a", "7", "中", "\r\n ", "<|")]


def _alphabets():
    # The reference orders and composes by Unicode 9, so leave out what is newer and takes part.
    def is_settled(character):
        new = unicodedata.ucd_3_2_0.category(character) == "Cn"
        return not (new and unicodedata.category(character)[0] == "M")

    assigned = [
        character
        for character in map(chr, range(0x20000))
        if unicodedata.category(character) not in ("Cn", "Cs") and is_settled(character)
    ]
    return [
        assigned,
        [c for c in assigned if c.isspace()],
        [c for c in assigned if unicodedata.combining(c)],
        [c for c in assigned if unicodedata.decomposition(c)],
        [chr(c) for c in range(0x1100, 0x1200)],
        [chr(c) for c in range(128)],
        ["the", " of", "'s", "'T", " ", "  ", "\n", "\r\n", "12", "a", "e", ".", "<think>"],
    ]


def random_texts(count):
    rng, alphabets = random.Random(0), _alphabets()
    mixes = (rng.sample(alphabets, 3) for _ in range(count))
    return ["".join(rng.choice(rng.choice(mix)) for _ in range(60)) for mix in mixes]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


CHATS = [
    [say("user", "Hi!")],
    [say("user", "")],
    [say("system", " Be brief.\n"), say("user", "\n\n  Caf\u0065\u0301 {{ 1 }} 中文?\u3000\n")],
    [say("user", "a"), say("assistant", "<think>\nhm\n</think>\n\nb"), say("user", "c")],
    [say("user", "a"), say("assistant", "<think>\nhm\n</think>\n\nb")],
    [say("user", "a"), say("assistant", "b", reasoning="Let me see.")],
    [say("user", "a"), say("assistant", "b"), say("tool", '{"é": "1\\n"}\n'), say("tool", "\x01")],
    [say("user", "a"), say("system", "b"), say("user", "<tool_response>c</tool_response>")],
    [say("system", "Only this.")],
]

# The keys are in sorted order, which is the one that a protobuf Struct is given.
TOOL = {
    "function": {
        "description": 'The "weather" in <a> café\n',
        "name": "weather",
        "parameters": {"properties": {"days": {"enum": [1, 2.5, None, True]}}, "required": []},
    },
    "type": "function",
}
ARGUMENTS = [
    {},
    {"enable_thinking": False},
    {"enable_thinking": True, "date_string": "1 May 2025"},
    {"tools": [TOOL, TOOL]},
    {"tools": [TOOL], "tools_in_user_message": False},
    {"builtin_tools": ["search", "code_interpreter", "weather"]},
]


def call(arguments, name="weather"):
    return {"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}}


_CALL = call({"z": 'é "\\\n', "a": [1, -2.5, 1e20, None, {"b": False}], "": {}})
_STEP = [say("assistant", "", tool_calls=[_CALL]), say("tool", '{"é": 1}\n', tool_call_id="call_1")]
AGENT_CHATS = [
    [say("user", "Rain?")],
    [say("user", "Rain?"), *_STEP],
    [say("system", "Be brief."), say("user", "Rain?"), *_STEP, *_STEP, say("user", "Sure?")],
    [
        say("user", "Rain?"),
        say("assistant", "Looking.", reasoning="Hm.", tool_calls=[_CALL, call({}, "now")]),
        say("tool", "No.", name="weather"),
        say("tool", ""),
    ],
]


def tool_chats():
    for calls in ([call({"z": "é", "a": "b"})], [call('{"a": 1}')], [call("{}"), call("[]")]):
        for content in ("Looking.", "", None):
            asked = [say("user", "Rain?"), say("assistant", content, tool_calls=calls)]
            yield [*asked, say("tool", "No."), say("assistant", "No."), say("user", "Sure?")]


VARIABLES = {"s": " é-b-c\u3000", "n": [3, 1, 2], "d": {"b": 1, "a": None}, "e": []}
SNIPPETS = [
    "a\n  {% if s %}\n b\n  {% endif %}\n  {{ 1 }}\n  {# c #}\n c {% if s %} d{% endif %}\n\n",
    "a \n {%- if s -%} \n b {#- c -#} d\r\n  {%+ endif +%}\n e {{- 1 -}} \n f { g }} %}",
    "{% if s %}\n  {% if s %}x{% endif %}  {% endif %}{{ 1 }}  {% if s %}y{% endif %}",
    r"""{{ 'a\n\t\\\'\d\x41\u00e9\U0001F600' "b}}" }}{{ {'a': {'b': 1}}['a'].b }}""",
    "{{ 1 + 2 * 3 - -4 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 % -3 }} {{ 6 / 3 }} {{ 1 ~ 2 * 3 }}",
    "{{ [1.0, 0.1, 1e16, 0.00001, 123456789.125, 1.5 // 1, true + 1] | tojson }}",
    "{{ 1 < 2 }}{{ 'b' >= 'a' }}{{ 2 <= 2.0 }}{{ 2 > 2 }}{{ 1 == true }}"
    "{{ d == {'a': none, 'b': 1} }}",
    "{{ not 1 == 2 }}{{ 0 or 'x' }}{{ 1 and '' }}{{ u or none }}{{ 'a' if u }}{{ 1 if u else 2 }}",
    "{{ 'b' in s }}{{ 4 not in n }}{{ 'a' in d }}{{ 1 in u }}{{ 1 in (1, 2) }}{{ u == v }}",
    "{{ u }}{{ d.z }}{{ n[9] }}{{ d.a }}{{ d.a.z }}{{ n.0 }}{{ n[-1] }}{{ s[1] }}{{ u | length }}",
    "{% for a in [none, -9, -2, 0, 1, 9] %}{% for b in [none, -9, -1, 0, 2, 9] %}"
    "{% for c in [none, -2, -1, 1, 2, 99] %}{{ s[a:b:c] }}{{ n[a:b:c] | join }}|"
    "{% endfor %}{% endfor %}{% endfor %}",
    "{% for v in [u, none, true, false, 0, 1.5, '', e, d] %}{{ [v is defined, v is undefined, "
    "v is none, v is boolean, v is true, v is false, v is integer, v is float, v is number, "
    "v is string, v is mapping, v is iterable, v is sequence, v is not eq 0, not v] | tojson }}"
    "{% endfor %}",
    "{% for v in n if v > 1 %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, "
    "loop.first, loop.last, loop.length, loop.previtem, loop.nextitem] | join(',') }};{% endfor %}",
    "{% for v in e %}a{% else %}b{% endfor %}{% for k, v in d.items() %}{{ k }}{{ v }}{% endfor %}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 3 %}{% break %}{% endif %}"
    "{{ i }}{% endfor %}{{ range(5, 0, -2) | join }}{{ range(1, 3) | list | tojson }}",
    "{% set t = 0 %}{% set ns = namespace(t=0) %}{% for v in n %}{{ t }}{% set t = v %}{{ t }}"
    "{% set ns.t = ns.t + v %}{% endfor %}{{ t }}{{ ns.t }}"
    "{% if n %}{% set t = 5 %}{% endif %}{{ t }}",
    "[{{ s.strip() }}|{{ s.lstrip() }}|{{ s.rstrip('c\u3000') }}|"
    "{{ s | trim(' é') }}|{{ 1 | trim }}]",
    "{{ s.split('-') | tojson }}{{ s.split('-', 1) | last }}{{ s.replace('-', '') }}"
    "{{ s | replace('-', '+', 1) }}{{ s.startswith(('x', ' ')) }}{{ s.endswith('c') }}",
    "{{ 'aB c' | upper }}{{ 'aB'.lower() }}{{ 'aB C' | capitalize }}"
    "{{ s | length }}{{ s | reverse }}",
    "{{ d.get('z') }}{{ d.get('z', 2) }}{{ d.get('a', 2) }}{{ d.keys() | join }}{{ d | first }}"
    "{{ d.values() | list | tojson }}{{ (n + e + n) | count }}{{ u | items | list | tojson }}",
    "{{ u | default('a') }}{{ '' | default('b') }}{{ '' | d('c', true) }}{{ none | string }}",
    "{{ n | reject('equalto', 1) | join }}{{ [0, 1] | select | join }}"
    "{{ [d, {'b': 2}] | selectattr('b', 'in', [2]) | list | tojson }}"
    "{{ [d] | rejectattr('a') | list | length }}",
    "{{ {'a': [], 'b': {}, 'c': [d, '\\x1f\\x7f<\"'], 'a': 1} | tojson(indent=2) }}",
    "{{ strftime_now is defined }}{{ strftime_now('%Y %%') }}",
]
