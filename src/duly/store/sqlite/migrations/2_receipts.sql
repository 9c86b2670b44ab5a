-- The last exchange that a writer process committed for each sender, so that a resend writes nothing.
CREATE TABLE $ns_receipts (
    sender TEXT PRIMARY KEY,
    sequence INTEGER NOT NULL,
    written INTEGER NOT NULL,
    refusals BLOB NOT NULL
) WITHOUT ROWID;
