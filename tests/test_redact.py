import json
import shlex
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest

from compat.redact import Redactor, without_addresses, without_credentials


@pytest.mark.parametrize(
    "login", ["me:hunter2", "hunter2", "me:hunter@2", "me:hunter'2", "me:hunter/2", "m%40e:hunter%2F"]
)
def test_a_login_is_taken_out_of_an_address(login):
    assert without_credentials(f"at https://{login}@example.org/simple.") == "at https://example.org/simple."


@pytest.mark.parametrize("text", ["https://example.org/a?token=hunter2&b=1", "use hf_hunter2" + "x" * 30])
def test_tokens_are_taken_out(text):
    assert "hunter2" not in without_credentials(text)


@pytest.mark.parametrize(
    "text",
    [
        "git+https://example.org:8443/a.git@main",
        "https://example.org/a.git@v1",
        "x = a @ b  # me@example.org",
    ],
)
def test_other_uses_of_the_at_sign_stay(text):
    assert without_credentials(text) == text


def test_a_resolvers_words_lose_their_addresses():
    assert (
        without_addresses("not in (https://me:pw@example.org/simple) or file:///srv/w")
        == "not in (<index>) or <index>"
    )


def test_a_log_loses_places_hosts_and_secrets_and_stays_readable(monkeypatch):
    monkeypatch.setenv("OUR_API_KEY", "open-sesame")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "not-a-secret")
    redact = Redactor(
        {"cache": Path("/srv/cache")}, ["https://me:p%40ss-1@example.org:8443/simple"], ["gpu7.example.org"]
    )
    lines = {
        'File "/srv/cache/envs/a.py", line 3': 'File "<cache>/envs/a.py", line 3',
        "/opt/x/lib/python3.11/site-packages/torch/a.py": "<path>/lib/python3.11/site-packages/torch/a.py",
        "/data/team/run.py and /dev/shm/nccl-1": "<path>/run.py and /dev/shm/nccl-1",
        "gpu7:12:13 NCCL INFO, gpu7.example.org, gpu70": "<host>:12:13 NCCL INFO, <host>, gpu70",
        "https://example.org:8443/simple/torch/": "<index>/torch/",
        "p@ss-1 p%40ss-1 open-sesame not-a-secret": "<secret> <secret> <secret> not-a-secret",
        "3/4 steps, 12.5 tokens/s": "3/4 steps, 12.5 tokens/s",
    }
    assert {line: redact(line) for line in lines} == lines


@pytest.mark.parametrize(
    "name", ["OPENAI_KEY", "DB_PASS", "my_api_token", "PGPASSWORD", "SSHPASS", "storageKey", "MYSQL_PWD"]
)
@pytest.mark.parametrize(
    "value",
    ["LEAKabcdef==", "a\\LEAK'b\"c d", "LEAKabcdef\n", "é/LEAK +%&", '{\n "private_key": "LEAKabcd\\nxyz"}'],
)
def test_a_secret_is_masked_however_it_is_printed(name, value):
    redact = Redactor({}, variables={name: value})
    printed = [value, repr({name: value}), json.dumps(value), json.dumps(repr(value)), repr(value.encode())]
    printed += [quote(value), quote_plus(value), shlex.quote(value)]
    printed += [f"[rank1]: {line}" for line in value.splitlines()]
    assert [text for text in map(redact, printed) if "LEAK" in text] == []


def test_a_field_of_a_json_secret_is_masked_alone():
    redact = Redactor(
        {}, variables={"GOOGLE_CREDENTIALS": '{"type": "service", "private_key": "LEAKabcdef"}'}
    )
    assert redact("service LEAKabcdef") == "service <secret>"


def test_a_secret_that_was_cut_short_is_masked():
    secret = "LEAK0123456789abcdefghijklmnopLEAK"
    redact = Redactor({}, variables={"API_TOKEN": secret})
    assert redact(f"'{secret[:12]}...{secret[-13:]}' {secret[:20]}") == "'<secret>...<secret>' <secret>"


@pytest.mark.parametrize(
    "setting",
    [
        "TOKENIZERS_PARALLELISM=false",
        "MAX_TOKENS=4096",
        "MAX_NUM_BATCHED_TOKENS=10000000",
        "TOKENIZER_NAME=tiny-llama",
        "EOS_TOKEN=<|endoftext|>",
        "PROMPT_KEY=question",
        "PROXY_BYPASS=example.org",
        "USE_AUTH_TOKEN=disabled",
        "SSH_KEY_FILE=./id_ed25519",
    ],
)
def test_a_harmless_value_stays(setting):
    assert Redactor({}, variables=dict([setting.split("=")]))(setting) == setting


@pytest.mark.parametrize("value", ["LEAKfake" * 5, "LEAK/a+b0123456789==", "LEAK-pw!"])
@pytest.mark.parametrize(
    "line",
    [
        "AssertionError: AWS_SECRET_ACCESS_KEY=%s",
        "{'region': 'x', 'AWS_SECRET_ACCESS_KEY': '%s'}",
        '{"aws_secret_access_key":"%s"}',
        r'"{\"apiKey\": \"%s\"}"',
        "[('WANDB_API_KEY', '%s'), ('A', 'b')]",
        "Config(host='h', password='%s')",
        "Config(db_password=%s, port=1)",
        "  client_secret: %s",
        "export OPENAI_KEY = %s",
        "environ['HF_TOKEN'] = '%s'",
        "python train.py --hub-token %s --steps 1",
        "b'DB_PASS': b'%s'",
        "HF_TOKEN='%s",
    ],
)
def test_a_value_beside_the_name_of_a_secret_is_masked_though_no_variable_holds_it(line, value):
    assert Redactor({})(line % value) == line % "<secret>"


def test_a_named_value_is_masked_in_the_rest_of_the_log_and_in_later_texts():
    redact, value = Redactor({}), "LEAKfake" * 3
    assert "LEAK" not in redact(f"using {value}\ntoken=1\nMY_TOKEN={value}")
    assert redact(f"denied for '{value[:12]}...'") == "denied for '<secret>...'"


@pytest.mark.parametrize(
    "line",
    [
        "KeyError: 'input_ids'",
        'Missing key(s) in state_dict: "lm_head.weight". Unexpected keys: layers_0_self_attn_q_proj',
        "pad_token='<|endoftext|>', eos_token: </s>, key='attention_mask'",
        'api_key = os.environ["OPENAI_API_KEY"]',
        "login(password=password, hf_token=args.token)",
        "HF_TOKEN: environment variable not set",
        "['HF_TOKEN', 'WANDB_API_KEY'] and ['password', 'username']",
        "the forward pass: NotImplemented, max_new_tokens=1000000, past_key_values=DynamicCache()",
        "use_auth_token=False, secret_file=/etc/app/secret",
    ],
)
def test_code_and_errors_that_speak_of_keys_and_tokens_stay(line):
    assert "<secret>" not in Redactor({})(line)
