"""This package does the work of an exchange in SQL, on a connection that someone else has opened and locked.

Read `commit.py` (the changes) first, then `claims.py` and `reads.py`. The statements are in the `.sql` files, which say
`spot` for a `SearchHit` and `letter` for an `AddressedMessage`.
"""
