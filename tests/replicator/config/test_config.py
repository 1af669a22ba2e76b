"""Config and password files, as people save them and as they get them wrong."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replicator.config import files, find, load
from replicator.config.samples import config_text
from tests.support.accounts import PASSWORD, new_account, unlogged
from tests.support.product import Service
from thl.errors import ConfigError
from thl.settings import parse_duration, parse_size

GOOD = """\
service = "alpha"

[source]
host = "127.0.0.1"
user = "repl"
password = "hunter2"

[thl]
dir = "log"
file_size = "64KB"

[targets.replica]
host = "127.0.0.1"
user = "repl"
mode = "sql"
do = ["shop", "crm.user_*"]
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "replicator.toml"


def read(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    config = load(path)
    config.verify()
    return (
        config.service,
        config.source,
        config.thl,
        [(t.name, t.type, t.do, t.settings) for t in config.targets.values()],
    )


@pytest.mark.parametrize(
    "saved",
    [
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "\r"),
        "\ufeff" + GOOD,
        GOOD.rstrip(),
        GOOD.replace("\n", " \t\n\n  "),
        GOOD.replace('"sql"', '" SQL "').replace("64KB", "64 kb").replace("[source]", '[source]\ntype = "MySQL"'),
        GOOD.replace('["shop", "crm.user_*"]', '"shop, crm.user_*"'),
        GOOD.replace('"64KB"', "65536").replace("[source]", '[source]\nport = "3306"'),
    ],
)
def test_reads_like_the_clean_file(path, saved):
    assert read(path, saved) == read(path, GOOD)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (GOOD.replace("password", "pasword"), "unknown key source.pasword. Did you mean password?"),
        (GOOD.replace("file_size", "File-Size"), "Did you mean file_size?"),
        (GOOD.replace("[targets.", "[target."), "unknown key target. Did you mean targets?"),
        (GOOD.replace("do =", "ingore ="), "unknown key targets.replica.ingore. Did you mean ignore?"),
        (GOOD.replace("[targets.replica]", "[targets]"), "Head each target's keys with [targets.NAME]"),
        (GOOD.replace('dir = "log"', ""), "thl.dir is missing"),
        (GOOD.replace('"sql"', '"row"'), "mode must be 'auto', 'binlog' or 'sql'"),
        (GOOD.replace("64KB", "64 parsecs"), "thl.file_size must be a size"),
        (GOOD.replace("127.0.0.1", "127.0.0.1:3306"), "the port has a key of its own"),
        (GOOD.replace('"hunter2"', "hunter2"), "at line 6"),
        (GOOD.replace('"hunter2"', "“hunter2”"), "curly quotes"),
        (GOOD.replace('"hunter2"', r'"hunter2\q"'), "'single quotes'"),
        (GOOD.replace('"hunter2"', '["hunter2"]'), "source.password must be text"),
        (GOOD.replace("password =", "password\u00a0="), "no-break space"),
        (GOOD.replace("[thl]", 'password_env = "X"\n[thl]'), "has both password and password_env"),
        (GOOD.replace("password =", "password_env ="), "password_env names for 127.0.0.1:3306 is not set"),
        (GOOD.replace('password = "hunter2"', 'password_file = "gone"'), "Cannot read the password file"),
        (GOOD.replace("[thl]", 'ca_file = "ca.pem"\n[thl]'), 'only tls = "verify" uses'),
        (GOOD.replace("[thl]", 'tls = "verify"\nca_file = "replicator.toml"\n[thl]'), "holds no PEM certificate"),
        (GOOD.replace("mode =", "type ="), "There is no target type 'sql'"),
        (GOOD.replace("alpha", "../alpha"), "service must be a name"),
        (GOOD + "[thl]\n", "may appear only once"),
        (GOOD.encode("utf-16"), "Save it as UTF-8"),
        ((GOOD + "# café").encode("latin-1"), "Save it as UTF-8"),
        ("", "service is missing"),
        pytest.param("#" * 2_000_000, "is longer than", id="huge"),
        pytest.param("a = " + "[" * 100_000, "nested too deeply", id="deep list"),
        pytest.param("a" + ".a" * 100_000 + " = 1", "nested too deeply", id="deep key"),
    ],
    ids=lambda value: value if len(value) < 70 else "",
)
def test_names_the_cause_and_never_the_password(path, saved, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as refused:
        read(path, saved)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("command", [["run"], ["run", "--once"], ["check"]])
def test_a_misspelt_key_exits_78_and_creates_nothing(path, command):
    path.write_text(GOOD.replace("file_size", "filesize"))
    done = subprocess.run(["replicator", *command, "-conf", path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (78, "")
    assert done.stderr.endswith(f"{path}: unknown key thl.filesize. Did you mean file_size?\n")
    assert len(done.stderr.splitlines()) == 1
    assert list(path.parent.iterdir()) == [path]


def test_relative_paths_start_at_the_file(path):
    assert read(path, GOOD)[2].dir == path.parent / "log"


def test_where_the_config_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "SYSTEM_FOLDER", etc := tmp_path / "etc")
    with pytest.raises(ConfigError, match="replicator init"):
        find()
    etc.mkdir()
    (etc / "alpha.toml").touch()
    assert find() == etc / "alpha.toml"
    (etc / "beta.toml").touch()
    with pytest.raises(ConfigError, match="several services: alpha, beta"):
        find()
    assert find(service="beta") == etc / "beta.toml"
    (tmp_path / "replicator.toml").touch()
    assert find() == Path("replicator.toml")
    monkeypatch.setenv("REPLICATOR_CONFIG", "named.toml")
    assert (find(), find("flag.toml")) == (Path("named.toml"), Path("flag.toml"))


@pytest.mark.parametrize("saved", ["{}", "{}\n", "{}\r\n", "\ufeff{}\r\n\r\n", "\n{}\n \n"])
def test_password_files(path, saved):
    (path.parent / "secret").write_bytes(saved.format("pä ss#'").encode())
    assert read(path, GOOD.replace('password = "hunter2"', 'password_file = "secret"'))[1].secret() == "pä ss#'"


@pytest.mark.parametrize(
    ("saved", "message"),
    [(b"", "is empty"), (b"[client]\npassword=x\n", "has 2 lines"), ("x\r\n".encode("utf-16"), "Save it as UTF-8")],
)
def test_bad_password_files(path, saved, message):
    (path.parent / "secret").write_bytes(saved)
    with pytest.raises(ConfigError, match=message):
        read(path, GOOD.replace('password = "hunter2"', 'password_file = "secret"'))


def test_each_kind_of_password_logs_in(servers, name, monkeypatch):
    account, password = new_account(servers(), name), f"{PASSWORD} é書"
    del account["password"]
    unlogged(servers(), f'ALTER USER {name} IDENTIFIED BY "{password}"', f"GRANT ALL ON *.* TO {name}")
    monkeypatch.setenv("SECRET", password)
    with Service(name, {}) as service:
        (service.home / "windows").write_bytes(f"\ufeff{password}\r\n".encode())
        (service.home / "padded").write_text(f"{password} \n", encoding="utf-8")
        for keys in ({"password": password}, {"password_env": "SECRET"}, {"password_file": "windows"}):
            service.sections["source"] = account | keys
            service.save()
            assert "0 problems, 0 warnings" in service.output("replicator", "check")
        service.sections["source"] = account | {"password_file": "padded"}
        service.save()
        assert "The password starts or ends with a space" in service.attempt("replicator", "check").stdout


def test_sizes_and_durations():
    assert [parse_size(size) for size in (7, "7b", "1.5 KiB", "100MB", "2g")] == [7, 7, 1536, 100 << 20, 2 << 30]
    assert [parse_duration(span) for span in (3, "250ms", "1h 30m", "7 Days", "2w")] == [3, 0.25, 5400, 604800, 1209600]


@pytest.mark.full
@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text())
def test_the_sample_keeps_any_password(password):
    assert tomllib.loads(config_text({"source": {"password": password}}))["source"]["password"] == password


RULES = """ignore = ["{q}shop{q}.{q}secret{q}"]
rename = {{ "{q}shop{q}" = "{q}reports{q}" }}
tables."{q}shop{q}.{q}t{q}" = {{ ignore_columns = {columns}, mask = {{ "{q}c{q}" = "null" }}, skip = {skip} }}
"""


def test_names_in_backticks_and_lists_with_commas_mean_the_same_as_plain_ones(path):
    path.write_text(GOOD + RULES.format(q="", columns='["a", "b"]', skip='["delete", "drop"]'))
    plain = load(path)
    path.write_text(GOOD + RULES.format(q="`", columns='"`a`, b"', skip='"delete,drop"'))
    assert load(path).targets == plain.targets
    assert not plain.targets["replica"].plans().wanted.wants("shop", "secret")


@pytest.mark.parametrize("line", ['ignore = ["shop.tmp%"]', 'tables."shop.%".skip = "drop"'])
def test_the_wildcard_of_native_filters_is_refused(path, line):
    with pytest.raises(ConfigError, match="which is no wildcard here"):
        read(path, GOOD + line)
