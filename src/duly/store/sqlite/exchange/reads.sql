-- Python lets go of the GIL for each row that it fetches, and may wait long to get it back. So every statement here
-- answers with one row: JSON for the small fields, and the blobs end to end with a list of their sizes. A blob larger
-- than :packable is left out, and fetched afterwards if the budget has room for it. `length` does not load a blob, but
-- with the cast, which is for text that someone has put there by hand, it does.

-- name: pack_jobs
SELECT
    json_group_array(json_array(id, queue, task, state, place, rank, due, stamp, label, tenant)),
    json_group_array(number),
    json_group_array(asker),
    json_group_array(iif(:notes, iif(length(notes) > :packable, length(notes), length(CAST(notes AS BLOB))), 0)),
    CAST(group_concat(
        iif(:notes AND length(notes) <= :packable AND length(CAST(notes AS BLOB)) <= :packable, notes, NULL), ''
    ) AS BLOB),
    json_group_array(iif(:bodies, coalesce(
        length(CAST(body AS BLOB)), (SELECT length(body) FROM $ns_bodies WHERE id = found.id), 0
    ), 0)),
    CAST(group_concat(iif(:bodies, coalesce(
        iif(length(CAST(body AS BLOB)) <= :packable, body, NULL),
        (SELECT body FROM $ns_bodies WHERE id = found.id AND length(body) <= :packable)
    ), NULL), '') AS BLOB)
FROM ($found) AS found

-- name: jobs_by_id
SELECT rowid AS number, 0 AS asker, * FROM $ns_jobs WHERE id IN (SELECT value FROM json_each(:ids))

-- name: jobs_in_lanes
SELECT jobs.rowid AS number, lanes.key AS asker, jobs.*
FROM json_each(:lanes) AS lanes CROSS JOIN $ns_jobs AS jobs
WHERE jobs.rowid IN (
    SELECT rowid FROM $ns_jobs
    WHERE state = json_extract(lanes.value, '$[0]') AND place = json_extract(lanes.value, '$[1]')
      AND (position, id) > (json_extract(lanes.value, '$[2]'), json_extract(lanes.value, '$[3]'))
    ORDER BY position, id LIMIT :limit
)

-- name: notes_of
SELECT CAST(notes AS BLOB) FROM $ns_jobs WHERE id = ?

-- name: body_of
SELECT CAST(coalesce(body, (SELECT body FROM $ns_bodies WHERE id = jobs.id)) AS BLOB) FROM $ns_jobs AS jobs WHERE id = ?

-- name: places
WITH RECURSIVE places (place) AS (
    SELECT (SELECT min(place) FROM $ns_jobs WHERE state = :state AND place >= :start)
    UNION ALL
    SELECT (SELECT min(place) FROM $ns_jobs WHERE state = :state AND place > places.place)
    FROM places WHERE place < :stop
    LIMIT :most
)
SELECT json_group_array(place) FROM places WHERE place < :stop

-- name: pack_records
SELECT
    json_group_array(json_array(key, stamp, expires, count)),
    json_group_array(iif(:values, length(value), 0)),
    CAST(group_concat(iif(:values AND length(value) <= :packable, value, NULL), '') AS BLOB)
FROM ($found)

-- name: records_by_key
SELECT * FROM $ns_records WHERE key IN (SELECT value FROM json_each(:keys)) AND expires > :now

-- name: records_by_prefix
SELECT * FROM $ns_records WHERE rowid IN (
    SELECT rowid FROM $ns_records WHERE key >= :start AND key < :stop AND expires > :now ORDER BY key LIMIT :most
)

-- name: records_by_prefix_back
SELECT * FROM $ns_records WHERE rowid IN (
    SELECT rowid FROM $ns_records WHERE key >= :start AND key < :stop AND expires > :now ORDER BY key DESC LIMIT :most
)

-- name: line_sizes
SELECT json_group_array((
    SELECT count(*) FROM (SELECT 1 FROM $ns_jobs WHERE state = 'held' AND place = lines.value LIMIT :most)
)) FROM json_each(:lines) AS lines

-- name: claimed_keepers
SELECT json_group_array(json_array(kind, key)) FROM $ns_inboxes WHERE claimed_by = ?

-- name: list_messages
SELECT json_group_array(json_array(kind, key, id, due)), json_group_array(size) FROM (
    SELECT (SELECT kind FROM $ns_inboxes WHERE key = messages.key) AS kind, * FROM (
        SELECT key, id, due, length(body) AS size FROM $ns_messages WHERE key = :key AND due = :due AND id > :id
        UNION ALL
        SELECT key, id, due, length(body) FROM $ns_messages WHERE (key, due) > (:key, :due)
        ORDER BY key, due, id LIMIT :limit
    ) AS messages
)

-- name: message_bodies
SELECT CAST(group_concat(body, '') AS BLOB) FROM json_each(?) AS ids CROSS JOIN $ns_messages ON $ns_messages.id = ids.value

-- name: value_of
SELECT value FROM $ns_records WHERE key = ?

-- name: pack_counts
SELECT json_group_array(json_array(queue, task, state, jobs)) FROM (
    WITH uncounted AS (SELECT queue, task, first_state FROM $ns_jobs WHERE rowid > (SELECT counted FROM $ns_meta))
    SELECT queue, task, state, sum(jobs) AS jobs FROM ($found)
    WHERE (queue, task, state) > (:queue, :task, :state)
    GROUP BY queue, task, state HAVING sum(jobs) <> 0 ORDER BY queue, task, state LIMIT :limit
)

-- name: counts_of_all
SELECT queue, task, state, jobs FROM $ns_counts WHERE queue > ''
UNION ALL
SELECT *, 1 FROM uncounted

-- name: counts_of_some
SELECT queue, task, state, jobs FROM $ns_counts WHERE queue IN (SELECT value FROM json_each(:queues))
UNION ALL
SELECT *, 1 FROM uncounted WHERE queue IN (SELECT value FROM json_each(:queues))
UNION ALL
SELECT '', task, first_state, 1 FROM uncounted WHERE '' IN (SELECT value FROM json_each(:queues))

-- name: first_waiters
-- The first key of each group, a line each. ';' sorts just after ':'.
WITH RECURSIVE first (key) AS (
    SELECT min(key) FROM $ns_records WHERE key > 'waiter:' AND key < 'waiter;'
    UNION ALL
    SELECT (
        SELECT min(key) FROM $ns_records
        WHERE key > substr(first.key, 1, 6 + instr(substr(first.key, 8), ':')) || ';' AND key < 'waiter;'
    )
    FROM first WHERE key IS NOT NULL
)
SELECT coalesce(group_concat(key, char(10)), '') FROM first
