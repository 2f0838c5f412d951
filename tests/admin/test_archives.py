import shutil
import zipfile
from types import SimpleNamespace

import pytest

from counterfoil import Error
from counterfoil.admin.backup_file import unpacked

CONTENTS = b'{"created_at": "2030-01-01T00:00:00Z", "stores": {"main": 0}, "public_keys": []}'
MEMBERS = {"counterfoil-backup.json": CONTENTS, "main.db": bytes(4 << 20)}


def refusal(tmp_path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(tmp_path / "backup.zip", "w", method) as archive:
        for name, content in (MEMBERS | members).items():
            archive.writestr(name, content)
    try:
        with unpacked(tmp_path / "backup.zip"):
            return None
    except Error as error:
        return error.code


@pytest.mark.parametrize(
    ("members", "method"),
    [
        ({"counterfoil-backup.json": CONTENTS + b" " * (1 << 20)}, zipfile.ZIP_DEFLATED),
        ({"signing.pem": bytes(1 << 20)}, zipfile.ZIP_DEFLATED),
        ({"signing.pen": b""}, zipfile.ZIP_DEFLATED),
        ({}, zipfile.ZIP_BZIP2),
    ],
)
def test_what_no_backup_holds_is_refused_without_being_expanded(tmp_path, members, method):
    assert refusal(tmp_path, members, method) == "invalid_backup"


@pytest.mark.parametrize(("spare", "code"), [(0, None), (-1, "disk_full")])
def test_a_backup_is_unpacked_only_if_there_is_room(tmp_path, monkeypatch, spare, code):
    free = sum(map(len, MEMBERS.values())) + spare
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert refusal(tmp_path, {}) == code
