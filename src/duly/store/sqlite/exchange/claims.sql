-- name: survey
SELECT
    (SELECT json_group_array(lanes.key) FROM json_each(:lanes) AS lanes
     WHERE EXISTS (SELECT 1 FROM $ns_jobs
                   WHERE state = json_extract(lanes.value, '$[0]') AND place = json_extract(lanes.value, '$[1]'))
       AND NOT EXISTS (SELECT 1 FROM $ns_records WHERE key = json_extract(lanes.value, '$[2]') AND expires > :now)),
    (SELECT min(position) FROM $ns_jobs WHERE state = 'scheduled' AND place = ''),
    (SELECT min((SELECT min(due) FROM $ns_inboxes WHERE kind = kinds.value)) FROM json_each(:kinds) AS kinds)

-- name: due_jobs
SELECT json_group_array(rowid), json_group_array(json_array(queue, task, 'scheduled')) FROM (
    SELECT rowid, queue, task FROM $ns_jobs
    WHERE state = 'scheduled' AND place = '' AND position <= :now ORDER BY position, id LIMIT :limit
)

-- name: advance_jobs
UPDATE OR IGNORE $ns_jobs SET state = :state, place = coalesce(:place, queue), position = rank, stamp = :stamp
WHERE rowid IN (SELECT value FROM json_each(:rowids))

-- name: due_keepers
-- Each with the size of its value, and the id, due time and size of each of its due messages.
SELECT json_group_array(json_array(
    key, kind, coalesce((SELECT length(value) FROM $ns_records WHERE key = keepers.key AND expires > :now), 0),
    json((
        SELECT json_group_array(json_array(id, due, size)) FROM (
            SELECT id, due, length(body) AS size FROM $ns_messages
            WHERE key = keepers.key AND due <= :now ORDER BY due, id LIMIT :messages
        )
    ))
)) FROM (
    SELECT inboxes.key, kind FROM json_each(:kinds) AS kinds CROSS JOIN $ns_inboxes AS inboxes
    WHERE inboxes.key IN (
        SELECT key FROM $ns_inboxes WHERE kind = kinds.value AND due <= :now ORDER BY due LIMIT :limit
    )
    ORDER BY due LIMIT :limit
) AS keepers

-- name: hold_inboxes
UPDATE $ns_inboxes SET due = :until, claimed_until = :until, claimed_by = :worker
WHERE key IN (SELECT value FROM json_each(:keys))

-- name: stamp_records
INSERT INTO $ns_records (key, stamp, expires, count, value)
SELECT value, :stamp, :never, 0, x'' FROM json_each(:keys) WHERE true
ON CONFLICT DO UPDATE SET
    stamp = :stamp, expires = :never, count = iif(expires > :now, count, 0), value = iif(expires > :now, value, x'')

-- name: expired_jobs
SELECT json_group_object(id, stamp), json_group_array(json_array(queue, task, state)) FROM (
    SELECT id, stamp, queue, task, jobs.state
    FROM $ns_prunable AS lanes
    CROSS JOIN $ns_jobs AS jobs ON jobs.state = lanes.state AND jobs.place = lanes.place AND position <= :now
    WHERE lanes.due <= :now
    LIMIT :limit
)

-- name: delete_expired_records
DELETE FROM $ns_records WHERE rowid IN (
    SELECT rowid FROM $ns_records WHERE expires < 9007199254740991 AND expires <= :now LIMIT :limit
)
