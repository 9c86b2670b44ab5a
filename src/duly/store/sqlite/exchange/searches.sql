-- Each `walk_` statement lists jobs in the order of an index. It is pasted into these two.

-- name: spots
SELECT json_group_array(json_array(state, place, position, id, size)) FROM (
    SELECT * FROM (
        SELECT state, place, position, id, length(notes) AS size, queue, task, label, tenant $walk LIMIT :budget
    )
    WHERE (:state IS NULL OR state = :state) AND (:queue = '' OR queue = :queue) AND (:task = '' OR task = :task)
      AND (:label = '' OR label = :label) AND (:tenant = '' OR tenant = :tenant)
    LIMIT :most
)

-- name: last_spot
SELECT json_group_array(json_array(state, place, position, id, 0)) FROM $ns_jobs
WHERE rowid = (SELECT rowid $walk LIMIT 1 OFFSET :budget - 1)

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
