"""Backs up and restores a deployment's database, with PostgreSQL's own programs."""

import subprocess


def _run(deployment, program, *arguments):
    postgres, name = deployment.postgres, deployment.db.url.rpartition("/")[2]
    url = getattr(postgres, "primary", postgres).url(name)
    subprocess.run([postgres.programs / program, *arguments, "--dbname", url], check=True)


def back_up(deployment):
    backup = deployment.folder / "backup"
    _run(deployment, "pg_dump", "--format=custom", "--compress=0", "--file", backup)
    return backup


def restore(deployment, backup):
    name = deployment.db.url.rpartition("/")[2]
    deployment.postgres.drop_database(name)
    deployment.postgres.create_database(name)
    _run(deployment, "pg_restore", "--single-transaction", backup)
