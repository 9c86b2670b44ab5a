-- PostgreSQL refuses to delete from a published table that has no replica identity, and these two have no key.
alter table $ns.tallies replica identity full;
alter table $ns.bells replica identity full;

-- The sums of the tallies that have been folded. The totals of all queues are under the queue ''.
create table $ns.counts (
    jobs bigint not null,
    state $ns.state not null,
    queue text collate "C" not null,
    task text collate "C" not null,
    task_digest bytea not null,  -- an index has no room for two of the longest names
    primary key (queue, task_digest, state)
) with (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.05);
create index counts_of_none on $ns.counts (state) where jobs = 0;

-- When each lane of finished jobs next has one to prune, as of those tallies. So pruning need not visit every queue.
create table $ns.prunable (
    due bigint not null,
    state $ns.state not null,
    place text collate "C" not null,
    primary key (place, state)
) with (autovacuum_vacuum_scale_factor = 0.05);
create index prunable_by_due on $ns.prunable (due);

-- The jobs of tasks that have few. An index on `task` would cost every job three entries, so a tally of new jobs has
-- their ids instead, and `fold_tallies` keeps those of rare tasks. A row may outlast its job.
alter table $ns.tallies add column ids text[] collate "C";
create table $ns.rare_jobs (task text collate "C", id text collate "C", primary key (task, id));
insert into $ns.rare_jobs select task, id from $ns.all_jobs
where task in (select task from $ns.tallies group by task having sum(jobs) <= 2000);

-- The worker that last claimed each keeper, so that the claims of one that has died can be ended early.
alter table $ns.keepers add held_by text;
