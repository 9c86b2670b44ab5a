"""The migrations of the outbox table. The tables of the store itself are made after these, by `post_migrate`."""
