import os

import pytest

from tests.thl.log.building import contents, data_files, event, fill, frame_headers, open_writer, seqnos
from thl.errors import ConfigError, ReplicatorError
from thl.log import Keyring, Log, generate_key


def test_rotation_starts_a_new_file_and_old_files_still_open(directory, keys):
    fill(directory, 5, keys=keys)
    generate_key(keys.path)
    rotated = Keyring.load(keys.path)
    fill(directory, 5, keys=rotated)
    assert len(data_files(directory)) == 2
    assert seqnos(directory, rotated) == list(range(10))
    with pytest.raises(ConfigError, match=rotated.current_id.hex()):
        seqnos(directory, keys)
    assert keys.path.stat().st_mode & 0o777 == 0o600


def test_a_wrong_or_missing_key_changes_nothing(directory, keys, tmp_path):
    fill(directory, 5, keys=keys)
    generate_key(tmp_path / "other")
    before = contents(directory)
    for wrong, message in ((None, "no key file is given"), (Keyring.load(tmp_path / "other"), "which is not in")):
        with pytest.raises(ConfigError, match=message):
            open_writer(directory, keys=wrong)
        with pytest.raises(ConfigError, match=message):
            Log(directory, wrong).cursor(0)
    assert contents(directory) == before
    assert Log(directory).span() == (0, 4)


def test_no_plain_text_is_in_an_encrypted_log(directory, keys):
    words = (b"confidential", b"secret-bin", b"shop", b"item", b"note", b"3e11fa47")
    fill(directory / "plain", 50, file_size=2000)
    fill(directory / "sealed", 50, file_size=2000, keys=keys)
    assert all(word in b"".join(contents(directory / "plain").values()) for word in words)
    sealed = b"".join(contents(directory / "sealed").values())
    assert not any(word in sealed for word in words)


def test_an_offset_written_twice_gets_two_nonces(directory, keys):
    nonces = set()
    with open_writer(directory, keys=keys) as writer:
        for _ in range(2):
            writer.append([event(0, last=False)])
            (header,) = frame_headers(directory)
            nonces.add(data_files(directory)[0].read_bytes()[header.end - header.stored_length :][:12])
            writer.abandon()
    assert len(nonces) == 2


def test_sealed_data_opens_only_whole_and_in_its_context(keys):
    sealed = keys.seal(b"history", b"one")
    generate_key(keys.path)
    assert Keyring.load(keys.path).unseal(sealed, b"one") == b"history"
    for data, context in [(sealed, b"two"), *((sealed[:length], b"one") for length in range(len(sealed)))]:
        with pytest.raises(ReplicatorError):
            keys.unseal(data, context)


def test_a_key_file_saved_on_windows_works(keys):
    keys.path.write_bytes(b"\xef\xbb\xbf" + keys.path.read_bytes().upper().replace(b"\n", b" \r\n") + b"\r\n")
    assert Keyring.load(keys.path).current_id == keys.current_id


def test_comments_in_any_encoding_outlive_a_rotation(keys):
    annotated = keys.path.read_bytes().rstrip() + b"  # d\xe9cembre, and no final newline"
    keys.path.write_bytes(annotated)
    sealed, new_id = keys.seal(b"old", b""), generate_key(keys.path)
    rotated = Keyring.load(keys.path)
    assert (rotated.current_id.hex(), rotated.unseal(sealed, b"")) == (new_id, b"old")
    assert keys.path.read_bytes().startswith(annotated)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"\xff\0password", "not a THL key file"),
        (b"thl-keys 2\n", "version 2"),
        (b"thl-keys 1\nabc\n", "damaged"),
        (f"thl-keys 1\r\n{'ab' * 32}\r\n".encode("utf-16"), "saved as UTF-16"),
    ],
)
def test_other_files_are_neither_loaded_nor_overwritten(tmp_path, text, message):
    (path := tmp_path / "key").write_bytes(text)
    for action in (Keyring.load, generate_key):
        with pytest.raises(ConfigError, match=message):
            action(path)
    assert path.read_bytes() == text


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_rotation_by_root_keeps_the_owner(keys):
    os.chown(keys.path, 1234, 1234)
    generate_key(keys.path)
    assert keys.path.stat().st_uid == 1234
