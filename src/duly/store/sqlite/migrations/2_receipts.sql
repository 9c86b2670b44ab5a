-- The last exchange that a writer process committed for each sender, so that a resend writes nothing.
CREATE TABLE $ns_receipts (
    sender TEXT PRIMARY KEY,
    sequence INTEGER NOT NULL,
    written INTEGER NOT NULL,
    refusals BLOB NOT NULL
) WITHOUT ROWID;

-- When each lane of finished jobs next has one to prune, so that pruning need not visit every queue.
CREATE TABLE $ns_prunable (
    state TEXT NOT NULL,
    place TEXT NOT NULL,
    due INTEGER NOT NULL,
    PRIMARY KEY (state, place)
) WITHOUT ROWID;
CREATE INDEX $ns_prunable_by_due ON $ns_prunable (due);
INSERT INTO $ns_prunable
SELECT state, place, min(position) FROM $ns_jobs WHERE state IN ('done', 'dead', 'cancelled') GROUP BY state, place;

-- The totals of all queues are counted under the queue ''.
DELETE FROM $ns_counts WHERE jobs = 0;
INSERT INTO $ns_counts SELECT '', task, state, sum(jobs) FROM $ns_counts GROUP BY task, state;

-- Inserting into this view stands for a call of its trigger, which keeps both up to date as a count changes.
CREATE VIEW $ns_recount (queue, task, state, jobs, difference) AS SELECT '', '', '', 0, 0 WHERE false;
CREATE TRIGGER $ns_on_recount INSTEAD OF INSERT ON $ns_recount BEGIN
    INSERT INTO $ns_counts VALUES ('', new.task, new.state, new.difference)
    ON CONFLICT DO UPDATE SET jobs = jobs + excluded.jobs;
    DELETE FROM $ns_counts WHERE new.jobs = 0 AND queue = new.queue AND task = new.task AND state = new.state;
    DELETE FROM $ns_prunable WHERE state = new.state AND place = new.queue
        AND due IS NOT (SELECT min(position) FROM $ns_jobs WHERE state = new.state AND place = new.queue);
    INSERT INTO $ns_prunable
    SELECT state, place, position FROM $ns_jobs
    WHERE new.state IN ('done', 'dead', 'cancelled') AND state = new.state AND place = new.queue
    ORDER BY position LIMIT 1
    ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER $ns_on_new_count AFTER INSERT ON $ns_counts WHEN new.queue <> '' BEGIN
    INSERT INTO $ns_recount VALUES (new.queue, new.task, new.state, new.jobs, new.jobs);
END;
CREATE TRIGGER $ns_on_changed_count AFTER UPDATE ON $ns_counts WHEN new.queue <> '' BEGIN
    INSERT INTO $ns_recount VALUES (new.queue, new.task, new.state, new.jobs, new.jobs - old.jobs);
END;

-- Only the jobs of tasks that have few are indexed by task. They are marked as they are counted.
CREATE VIEW $ns_rare_tasks AS SELECT task FROM $ns_counts WHERE queue = '' GROUP BY task HAVING sum(jobs) <= 2000;
ALTER TABLE $ns_jobs ADD COLUMN is_rare INTEGER;
UPDATE $ns_jobs SET is_rare = 1 WHERE task IN $ns_rare_tasks;
CREATE INDEX $ns_jobs_by_task ON $ns_jobs (task) WHERE is_rare;

DROP TRIGGER $ns_count_new_jobs;
CREATE TRIGGER $ns_count_new_jobs AFTER UPDATE OF counted ON $ns_meta WHEN new.counted > old.counted BEGIN
    INSERT INTO $ns_counts (queue, task, state, jobs)
    SELECT queue, task, first_state, count(*) FROM $ns_jobs
    WHERE rowid > old.counted GROUP BY 1, 2, 3
    ON CONFLICT DO UPDATE SET jobs = jobs + excluded.jobs;
    UPDATE OR IGNORE $ns_jobs SET is_rare = 1 WHERE rowid > old.counted AND task IN $ns_rare_tasks;
END;

-- The worker that has claimed each keeper, so that the claims of one that has died can be ended early.
ALTER TABLE $ns_inboxes ADD claimed_by TEXT;
