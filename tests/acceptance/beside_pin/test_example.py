"""The page for PIN's developers, and the manual's grants, with real processes."""

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Column, Integer, MetaData, Table, Text, Uuid

from tests.support import builders as b
from tests.support.database import Database
from tests.support.waiting import wait_for


def database_user(db, grants, name):
    """Add a user with the manual's grants for that name, and return its URL."""
    own, url = db.add_user()
    [block] = [each for each in grants if f"TO {name};" in each]
    db.run(block.replace(f"TO {name};", f"TO {own};"))
    return url


def test_the_worked_example_runs_under_the_manuals_grants(deployment, pin, example, grants):
    deployment.db.run("REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA identity, sync, ops FROM PUBLIC")
    deployment.env["TALENT_SYNC_DATABASE_URL"] = database_user(deployment.db, grants, "talent_sync")
    host = Database(database_user(deployment.db, grants, "pin"))
    posts = Table(
        "posts",
        MetaData(),
        Column("id", Integer),
        Column("body", Text),
        *(Column(name, Uuid(as_uuid=False)) for name in ("author_user_id", "author_company_id")),
    )
    posts.create(deployment.db.engine)
    deployment.db.run("GRANT SELECT ON posts TO PUBLIC")

    def call(function, *arguments):
        with host.engine.begin() as connection:
            return function(connection, *arguments)

    def feed_becomes(*lines):
        wait_for(lambda: call(example.render_feed, posts) == list(lines))

    assert deployment.cli("doctor").returncode == 0
    deployment.start("bridge", "worker", "beat", "news")
    deployment.send(b.tenant(), b.user())
    investor = call(example.register_investor, "Пример", "Примеров", b.OTHER_PHONE)
    deployment.db.run(
        "INSERT INTO posts VALUES (1, 'a', :investor, NULL), (2, 'b', :user, :company)",
        investor=str(investor),
        user=b.USER,
        company=b.COMPANY,
    )
    feed_becomes("Пример Примеров: a", "Образец Образцова: b")
    assert call(example.sign_in, b.USER)
    assert (pin.user()["status"], pin.sessions()) == ("Active", ["Active"])

    assert call(example.set_status, b.USER, "Blocked") == "Blocked"
    feed_becomes("Пример Примеров: a", "Образец Образцова (blocked): b")
    assert (call(example.sign_in, b.USER), pin.sessions()) == (None, ["Revoked"])

    deployment.send(b.user_blocked(2))
    wait_for(lambda: pin.user()["replica_version"] == 2)
    assert call(example.set_status, b.USER, "Active") == "Blocked"
    assert call(example.sign_in, b.USER) is None
    deployment.send(b.user_unblocked(3))
    feed_becomes("Пример Примеров: a", "Образец Образцова: b")
    assert call(example.sign_in, b.USER)

    deployment.send(b.tenant_blocked(2))
    feed_becomes("Пример Примеров: a")
    assert (call(example.sign_in, b.USER), call(example.sign_in, b.new_id())) == (None, None)
    assert call(example.sign_in, investor)
    deployment.send(b.user_deleted(4))
    wait_for(lambda: pin.user()["status"] == "Archived")
    for command in (["status"], ["republish"], ["erase", b.USER, "--reason", "asked"]):
        done = deployment.cli(*command)
        assert done.returncode == 0, done.stderr
    assert [line for line in deployment.log_lines() if line["level"] == "error"] == []
    host.close()


def test_the_filter_keeps_a_hosts_alembic_from_dropping_what_is_ours(database, example):
    models = MetaData()
    Table(
        "users",
        models,
        Column("id", Uuid, primary_key=True),
        Column("bio", Text),
        schema="identity",
    )
    database.run("CREATE TABLE abandoned (id int)")

    def proposed(**options):
        with database.engine.connect() as connection:
            context = MigrationContext.configure(
                connection, opts={"include_schemas": True} | options
            )
            return sorted(change[0] for change in compare_metadata(context, models))

    assert {"remove_table", "remove_column", "remove_index"} <= set(proposed())
    assert proposed(include_object=example.include_object) == ["add_column", "remove_table"]


def test_a_tasks_module_in_the_working_folder_is_not_run(deployment, pin):
    for name in ("tasks", "db", "worker"):
        (deployment.folder / f"{name}.py").write_text("raise SystemExit('the host was run')")

    deployment.start("bridge", "worker", "beat")
    deployment.send(b.tenant())

    wait_for(lambda: deployment.published(deployment.topics.pin_companies_topic))
    assert pin.company()["status"] == "Active"
