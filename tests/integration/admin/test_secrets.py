"""Settings from a folder of files."""

import pytest

from runtime.errors import WrongCall
from runtime.settings import Admin, Kafka, TalentApi


@pytest.fixture
def folder(tmp_path, setting):
    (folder := tmp_path / "secrets").mkdir()
    setting("SECRETS_DIR", str(folder))
    return folder


@pytest.mark.parametrize("saved", ["тайна", "тайна\n", "\ufeffтайна\r\n"])
def test_a_file_gives_its_setting_however_an_editor_saved_it(folder, saved):
    (folder / "TALENT_SYNC_JWT_SECRET").write_bytes(saved.encode())
    assert Admin.load().jwt_secret == "тайна"


def test_files_may_be_json_in_lower_case_or_links_as_kubernetes_makes_them(folder):
    (folder / "..data").mkdir()
    for name, text in {
        "talent_sync_kafka_options": '{\n"sasl.password": "p"}',
        "TALENT_SYNC_KAFKA_BOOTSTRAP_SERVERS": "kafka:9092",
        "TALENT_SYNC_TALENT_API_TOKEN": "t",
    }.items():
        (folder / "..data" / name).write_text(text)
        (folder / name).symlink_to(f"..data/{name}")

    assert Kafka.load().kafka_options == {"sasl.password": "p"}
    assert TalentApi.load().talent_api_token == "t"


def test_the_environment_wins_and_an_empty_file_is_not_set(folder, setting):
    (folder / "TALENT_SYNC_JWT_ISSUER").write_text("file")
    (folder / "TALENT_SYNC_JWT_SECRET").write_text("\n")
    setting("JWT_ISSUER", "environment")
    assert (Admin.load().jwt_issuer, Admin.load().jwt_secret) == ("environment", None)


def test_a_missing_folder_or_an_unreadable_file_is_named(folder, setting):
    (folder / "TALENT_SYNC_JWT_SECRET").write_text("secret", encoding="utf-16")
    with pytest.raises(WrongCall, match="SECRETS_DIR is wrong: a file in it is not UTF-8"):
        Admin.load()
    setting("SECRETS_DIR", str(folder / "absent"))
    with pytest.raises(WrongCall, match="SECRETS_DIR is wrong: Path does not point to a directory"):
        Admin.load()


def test_a_command_runs_on_files_alone_and_doctor_sees_a_misspelt_one(
    cli, database, folder, setting
):
    setting("DATABASE_URL", "")
    (folder / "TALENT_SYNC_DATABASE_URL").write_text(database.url + "\n")
    (folder / "TALENT_SYNC_JWT_SECRETS").write_text("x")

    assert cli("status", "--json").json["pending"] == 0
    assert "Did you mean TALENT_SYNC_JWT_SECRET?" in cli("doctor").out
