-- Each `walk_` statement lists jobs in the order of an index. It is pasted into `spots`, `last_spot` and `scan`.

-- name: spots
SELECT json_group_array(json_array(state, place, position, id, size)) FROM (
    SELECT * FROM (
        SELECT state, place, position, id, length(notes) AS size, queue, task, label, tenant $walk LIMIT :budget
    )
    WHERE $fits
    LIMIT :most
)

-- name: last_spot
SELECT json_group_array(json_array(state, place, position, id, 0)) FROM $ns_jobs
WHERE rowid = (SELECT rowid $walk LIMIT 1 OFFSET :budget - 1)

-- name: scan
SELECT
    json_group_array(serial), json_group_array(id), json_group_array(place), json_group_array(position),
    json_group_array(label), json_group_array(notes_size), json_group_array(body_size)
FROM (
    SELECT serial, id, state, place, position, queue, task, label, tenant,
        iif(typeof(notes) = 'blob', length(notes), length(CAST(notes AS BLOB))) AS notes_size,
        coalesce(
            length(CAST(body AS BLOB)), (SELECT length(body) FROM $ns_bodies WHERE id = $ns_jobs.id), 0
        ) AS body_size
    $walk LIMIT :budget
)
WHERE $fits

-- name: scanned_data
SELECT CAST(group_concat(notes || coalesce(body, (SELECT body FROM $ns_bodies WHERE id = jobs.id), ''), '') AS BLOB)
FROM json_each(?) AS serials CROSS JOIN $ns_jobs AS jobs ON jobs.serial = serials.value

-- name: fits
(:state IS NULL OR state = :state) AND (:queue = '' OR queue = :queue) AND (:task = '' OR task = :task)
AND (:label = '' OR label = :label) AND (:tenant = '' OR tenant = :tenant)

-- name: walk_lane
FROM $ns_jobs WHERE state = :state AND place = :place AND (position, id) > (:position, :id) ORDER BY position, id

-- name: walk_lane_back
FROM $ns_jobs WHERE state = :state AND place = :place AND (position, id) < (:position, :id)
ORDER BY position DESC, id DESC

-- name: walk_state
FROM $ns_jobs WHERE state = :state AND (place, position, id) > (:place, :position, :id) ORDER BY place, position, id

-- name: walk_label
FROM $ns_jobs WHERE label = :place AND label <> '' AND id > :id ORDER BY id

-- name: walk_task
FROM $ns_jobs WHERE rowid IN (
    SELECT rowid FROM $ns_jobs WHERE task = :place AND is_rare
    UNION ALL
    SELECT rowid FROM $ns_jobs WHERE task = :place AND rowid > (SELECT counted FROM $ns_meta)
)

-- name: walk_tenant
FROM $ns_jobs WHERE tenant = :place AND tenant <> '' AND id > :id ORDER BY id
