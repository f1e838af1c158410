"""Usage: alembic_step.py URL FOLDER STEP

Has Alembic work out and run the migration to one step of a table's life, and then writes to the table.
The project's files go in FOLDER.
"""

import sys
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

# The id's type, and the columns besides it and the name.
STEPS: list[tuple[type[sa.Integer], list[str]]] = [
    (sa.Integer, []),
    (sa.Integer, ["code"]),
    (sa.BigInteger, ["code", "stock"]),
    (sa.BigInteger, ["stock"]),
]

ENVIRONMENT = """
from alembic import context
context.configure(**context.config.attributes)
with context.begin_transaction():
    context.run_migrations()
"""


def main(url: str, folder: Path, step: int) -> None:
    id_type, others = STEPS[step]
    metadata = sa.MetaData()
    goods = sa.Table(
        "goods",
        metadata,
        sa.Column("id", id_type, primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text),
        *(sa.Column(name, sa.Integer, index=True) for name in others),
    )
    scripts = folder / "alembic"
    config = Config(folder / "alembic.ini")
    if not scripts.exists():
        command.init(config, str(scripts))
        (scripts / "env.py").write_text(ENVIRONMENT)
        config = Config(folder / "alembic.ini")

    engine = sa.create_engine(url.replace("postgres://", "postgresql+psycopg://"))
    with engine.begin() as connection:
        config.attributes.update(connection=connection, target_metadata=metadata)
        command.revision(config, autogenerate=True)
        command.upgrade(config, "head")
        connection.execute(goods.delete())
        connection.execute(goods.insert(), [{"id": n, "name": f"step {step} of {n}"} for n in (1, 2)])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
