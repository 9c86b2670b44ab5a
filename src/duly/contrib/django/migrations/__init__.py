"""This package has the migrations of the outbox table. The store's own tables are made later, by `post_migrate`."""
