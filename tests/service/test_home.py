from sqlalchemy import text

from oomedic_service.home import make_private_home


def test_a_folder_that_all_users_share_keeps_its_mode(tmp_path):
    tmp_path.chmod(0o1777)
    make_private_home(tmp_path)
    assert tmp_path.stat().st_mode & 0o7777 == 0o1777


def test_what_is_erased_is_in_no_file_of_the_database(context):
    def copies():
        files = context.settings.home.glob("oomedic.db*")
        return sum(file.read_bytes().count(b"a raw log") for file in files)

    with context.transaction() as session:
        session.execute(
            text("CREATE TABLE logs AS SELECT :log AS log"), {"log": "a raw log" * 9999}
        )
    with context.transaction() as session:
        session.execute(text("UPDATE logs SET log = ''"))
    assert copies()
    context.database.erase_deleted()
    assert not copies()
