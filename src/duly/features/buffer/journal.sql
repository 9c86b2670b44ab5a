-- name: create
CREATE TABLE IF NOT EXISTS duly_buffer (
    id TEXT PRIMARY KEY,
    owner INTEGER NOT NULL,
    time INTEGER NOT NULL,
    retries INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    data TEXT NOT NULL,
    tenant TEXT NOT NULL DEFAULT ''
) WITHOUT ROWID

-- name: has_tenants
SELECT 1 FROM pragma_table_info('duly_buffer') WHERE name = 'tenant'

-- name: add_tenants
ALTER TABLE duly_buffer ADD COLUMN tenant TEXT NOT NULL DEFAULT ''

-- name: add
INSERT INTO duly_buffer (id, owner, time, data, tenant) VALUES (?, ?, ?, ?, ?)

-- name: forget
DELETE FROM duly_buffer WHERE id IN (SELECT value FROM json_each(?))

-- name: count_retry
UPDATE duly_buffer SET retries = retries + 1, failed = id IN (SELECT value FROM json_each(?2))
WHERE id IN (SELECT value FROM json_each(?1))

-- name: put_back
UPDATE duly_buffer SET retries = 0, failed = 0 WHERE id IN (SELECT value FROM json_each(?))

-- name: owners
SELECT DISTINCT owner FROM duly_buffer

-- name: adopt
UPDATE duly_buffer SET owner = ?1 WHERE owner = ?2 RETURNING id, data, time, retries, failed, tenant
