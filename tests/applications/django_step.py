"""Usage: django_step.py URL FOLDER STEP

Has Django write and run the migration to one step of a model's life, and then write through its ORM.
The project's files go in FOLDER.
"""

import sys
from pathlib import Path
from urllib.parse import urlparse

import django
from django.conf import settings
from django.core.management import call_command

ID = "id = models.AutoField(primary_key=True)"
NAME = "name = models.CharField(max_length=50)"
SECRET = "secret = models.TextField(default='hush')"
CODE = "code = models.IntegerField(null=True)"
STEPS: list[list[str]] = [
    [ID, NAME],
    [ID, NAME, "code = models.IntegerField(null=True, unique=True)"],
    ["id = models.BigAutoField(primary_key=True)", "name = models.TextField(db_index=True)"],
    # Another column takes over as the primary key, so the table has none for a while.
    ["id = models.BigIntegerField(unique=True)", "name = models.TextField(primary_key=True)"],
    # Another life, from an empty database: a column is added, one is renamed, and that one is dropped.
    [ID, NAME, SECRET, "note = models.TextField(default='noted')"],
    [ID, NAME, SECRET, "note = models.TextField(default='noted')", CODE],
    [ID, NAME, SECRET, "note = models.TextField(default='noted', db_column='remark')", CODE],
    [ID, NAME, SECRET, CODE],
]


def main(url: str, folder: Path, step: int) -> None:
    app = folder / "shop"
    (app / "migrations").mkdir(parents=True, exist_ok=True)
    (app / "__init__.py").touch()
    (app / "migrations" / "__init__.py").touch()
    fields = "\n    ".join(STEPS[step])
    (app / "models.py").write_text(
        f"from django.db import models\nclass Item(models.Model):\n    {fields}\n"
        "    class Meta:\n        db_table = 'goods'\n"
    )
    sys.path.insert(0, str(folder))
    place = urlparse(url)
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": place.path[1:],
        "USER": place.username,
        "HOST": place.hostname,
        "PORT": place.port,
        "OPTIONS": {"options": "-c DateStyle=ISO"},
    }
    settings.configure(INSTALLED_APPS=["shop"], DATABASES={"default": database})
    django.setup()
    call_command("makemigrations", "shop", interactive=False)
    call_command("migrate")

    from django.apps import apps
    from django.db import transaction

    items = apps.get_model("shop", "Item").objects
    with transaction.atomic():
        items.filter(id__in=[1, 2]).delete()
        with transaction.atomic():
            items.bulk_create([items.model(id=n, name=f"step {step} of {n}") for n in (1, 2)])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
