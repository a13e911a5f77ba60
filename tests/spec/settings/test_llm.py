import pytest

from dipecs_spec.codec import FormatError, structure
from dipecs_spec.settings.llm import LlmSettings

SECRET = "AIzaSecret123"


def settings(**keys):
    return structure({"provider": "openai", "model": "m"} | keys, LlmSettings)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"model": ""}, "model"),
        ({"model": "a\nb"}, "model"),
        ({"provider": "openai_compatible"}, "base_url"),
        ({"api_key_env": SECRET}, "api_key_env"),
        ({"api_key_env": "../KEY"}, "api_key_env"),
        ({"base_url": "models.example/v1"}, "base_url"),
        ({"base_url": "ftp://models.example"}, "base_url"),
        ({"base_url": "https://models.example:99999"}, "base_url"),
        ({"base_url": "https://models..example"}, "base_url"),
        ({"base_url": "https://[::1"}, "base_url"),
        ({"base_url": f"https://models.example/v1?key={SECRET}"}, "base_url"),
        ({"base_url": f"https://me:{SECRET}@models.example"}, "base_url"),
        ({"base_url": "http://localhost\\@models.example"}, "base_url"),
        ({"base_url": "http://models.example"}, "allow_http"),
        ({"base_url": "HTTP://models.example"}, "allow_http"),
        ({"base_url": "http://127.0.0.1.models.example"}, "allow_http"),
        ({"base_url": "http://localhost.example"}, "allow_http"),
    ],
)
def test_a_wrong_table_names_the_key_and_quotes_no_value(keys, named):
    with pytest.raises(FormatError, match=named) as caught:
        settings(**keys)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:11434", "127.0.0.2:80/v1", "[::1]:8080"])
def test_loopback_may_be_plain_http_and_gets_no_app_ids(host):
    assert not settings(base_url=f"http://{host}").send_app_ids


def test_a_remote_model_sees_app_ids_only_by_choice():
    assert not settings().send_app_ids
    assert not settings(base_url="http://models.example", allow_http=True).send_app_ids
    assert settings(send_app_ids=True).send_app_ids
