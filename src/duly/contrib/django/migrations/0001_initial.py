"""This migration creates the outbox table."""

from django.db import migrations, models


class Migration(migrations.Migration):
    """The first migration of the app "duly"."""

    initial = True

    operations = (
        migrations.CreateModel(
            name="OutboxEntry",
            fields=[
                ("id", models.CharField(max_length=24, primary_key=True, serialize=False)),
                ("namespace", models.TextField()),
                ("task", models.TextField(blank=True)),
                ("payload", models.BinaryField()),
                ("swept", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name": "job",
                "db_table": "duly_outbox",
                "permissions": (
                    ("view_job", "Can view jobs and their arguments"),
                    ("change_job", "Can change jobs and queues"),
                ),
                "default_permissions": (),
            },
        ),
    )
