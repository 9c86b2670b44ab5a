"""This module defines the outbox table. Its model also carries the dashboard's two permissions."""

from django.db import models


class OutboxEntry(models.Model):
    """A job or a signal that was made in a transaction of this database, and may not be in the store yet."""

    id = models.CharField(primary_key=True, max_length=24)  # the job's id, so entries sort in the order of the calls
    namespace = models.TextField()
    task = models.TextField(blank=True)  # empty for a signal
    payload = models.BinaryField()
    swept = models.BooleanField(default=False)  # a sweeper may be sending it, besides its producer

    class Meta:
        """Django's options for the model."""

        db_table = "duly_outbox"
        verbose_name = "job"  # the admin shows this beside the permissions
        default_permissions = ()
        permissions = (("view_job", "Can view jobs and their arguments"), ("change_job", "Can change jobs and queues"))
