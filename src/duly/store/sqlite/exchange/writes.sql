-- $values stands for many rows of parameters. OR IGNORE spares SQLite a journal for undoing one statement.

-- name: insert_jobs
INSERT OR IGNORE INTO $ns_jobs (
    id, queue, task, state, first_state, place, position, rank, due, stamp, label, tenant, body, notes
)
VALUES $values

-- name: move_jobs
UPDATE OR IGNORE $ns_jobs
SET stamp = ?, state = column3, place = column4, position = column5, rank = column6, due = column7, notes = column8
FROM (VALUES $values)
WHERE id = column1 AND stamp = column2

-- name: set_notes
UPDATE OR IGNORE $ns_jobs SET notes = ? WHERE id = ?

-- name: delete_jobs
DELETE FROM $ns_jobs
WHERE rowid IN (SELECT jobs.rowid FROM json_each(?) CROSS JOIN $ns_jobs AS jobs ON jobs.id = key AND stamp = value)

-- name: set_small_bodies
UPDATE OR IGNORE $ns_jobs SET body = column2 FROM (VALUES $values) WHERE id = column1

-- name: set_large_bodies
INSERT OR REPLACE INTO $ns_bodies (id, body) VALUES $values

-- name: delete_large_bodies
DELETE FROM $ns_bodies WHERE id IN (SELECT key FROM json_each(?))

-- name: take_lock
UPDATE $ns_meta SET format = format WHERE format <> ?

-- name: take_arrivals
UPDATE $ns_meta SET arrivals = arrivals + ? RETURNING arrivals

-- name: count_new_jobs
UPDATE $ns_meta SET counted = (SELECT coalesce(max(rowid), 0) FROM $ns_jobs)

-- name: add_counts
INSERT OR IGNORE INTO $ns_counts (queue, task, state, jobs) VALUES $values
ON CONFLICT DO UPDATE SET jobs = jobs + excluded.jobs

-- name: put_records
INSERT OR REPLACE INTO $ns_records (key, stamp, expires, count, value) VALUES $values

-- name: put_new_records
INSERT OR IGNORE INTO $ns_records (key, stamp, expires, count, value) VALUES $values

-- name: delete_records
DELETE FROM $ns_records WHERE key IN (SELECT value FROM json_each(?))

-- name: post_messages
INSERT OR IGNORE INTO $ns_messages (key, due, body) VALUES $values

-- name: ring_inboxes
INSERT OR IGNORE INTO $ns_inboxes (key, kind, due, claimed_until) VALUES $values
ON CONFLICT DO UPDATE SET due = excluded.due WHERE excluded.due < due AND claimed_until = 0

-- name: delete_messages
DELETE FROM $ns_messages WHERE id IN (SELECT value FROM json_each(?))

-- name: delete_inboxes
DELETE FROM $ns_inboxes WHERE key IN (SELECT value FROM json_each(?))

-- name: reopen_inboxes
INSERT OR IGNORE INTO $ns_inboxes (key, kind, due, claimed_until)
SELECT keepers.key, keepers.value, (SELECT min(due) FROM $ns_messages WHERE key = keepers.key), 0
FROM json_each(?) AS keepers
WHERE EXISTS (SELECT 1 FROM $ns_messages WHERE key = keepers.key)

-- name: watch_jobs
UPDATE $ns_jobs SET watched = 1
WHERE id IN (SELECT value FROM json_each(?)) AND watched IS NULL AND +state NOT IN ('done', 'dead', 'cancelled')

-- name: watched_among
SELECT json_group_array(id) FROM $ns_jobs WHERE id IN (SELECT value FROM json_each(?)) AND +watched IS NOT NULL

-- name: watched_and_finished
SELECT json_group_array(id) FROM $ns_jobs INDEXED BY $ns_jobs_by_watch
WHERE watched IS NOT NULL AND state IN ('done', 'dead', 'cancelled')

-- name: unwatch_jobs
UPDATE $ns_jobs SET watched = NULL WHERE id IN (SELECT value FROM json_each(?))

-- name: put_receipt
INSERT OR REPLACE INTO $ns_receipts (sender, sequence, written, refusals) VALUES (?, ?, ?, ?)

-- name: find_receipt
SELECT max(sequence), refusals FROM $ns_receipts WHERE sender = ?

-- name: delete_old_receipts
DELETE FROM $ns_receipts WHERE written < ?
