import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dipecs_collector.apps.interpreters import Inline, Script, family_of, script_of


def script(command):
    interpreter, *arguments = shlex.split(command)
    return script_of(family_of(interpreter), arguments)


@pytest.mark.parametrize(
    "command",
    [
        "python3 app secret",
        "python3.13t -u -X utf8 -Wignore app -c secret",
        "python -- app secret",
        "bash -eo pipefail app secret",
        "bash --rcfile secret +x app",
        "dash - app secret",
        "node --max-old-space-size=99 --title secret --no-warnings -r secret app secret",
        "nodejs app",
        "perl -w -I secret -Msecret app secret",
        "ruby3.1 -W0 -r secret app",
        "java -Xmx1g -Dkey=secret -cp secret -jar app secret",
        "java -jar -Dkey=secret --add-opens secret app secret",
    ],
)
def test_the_script_is_found_among_options(command):
    assert script(command) == Script("app")


@pytest.mark.parametrize(
    "command",
    [
        "python3 -m my.app secret",
        "python3 -Bummy.app secret",
        "java -classpath secret my.app secret",
        "java -p secret -m my.app/my.Main secret",
    ],
)
def test_a_module_or_class_is_the_program(command):
    assert script(command) == Script("my.app", is_module=True)


@pytest.mark.parametrize(
    "command",
    [
        "sh -c secret",
        "bash -lc secret name",
        "bash -o pipefail -c secret",
        "fish --command=secret",
        "python3 -uc secret",
        "python3 -csecret other",
        "node --eval secret",
        "node -p secret",
        "perl -0777ne secret",
        "perl -i.bak -lpe secret",
        "ruby -W0e secret",
        "php -r secret",
    ],
)
def test_inline_code_is_no_script(command):
    assert script(command) == Inline()


@pytest.mark.parametrize(
    "command",
    [
        "bash",
        "bash -s secret",
        "bash /dev/fd/63 secret",
        "fish -C secret",
        "python3 - secret",
        "python3 -m 'not a module'",
        "node --unknown-option secret app",
        "java @options secret",
        "java --unknown-option secret app",
    ],
)
def test_what_is_not_understood_yields_nothing(command):
    assert script(command) is None


@given(st.sampled_from(["python", "sh", "node", "perl", "ruby", "java"]), st.lists(st.text()))
def test_arguments_after_the_script_never_matter(family, arguments):
    assert script_of(family, ["app", *arguments]).name == "app"


@pytest.mark.parametrize("name", ["shred", "python-lsp", "javac", "node_exporter", "bashtop"])
def test_a_similar_name_is_no_interpreter(name):
    assert family_of(name) is None
