create or replace function $ns.prune(most integer, now bigint) returns bigint language plpgsql
set enable_sort = off set enable_hashagg = on as $$
declare
    jobs_pruned bigint;
    records_pruned bigint;
begin
    with pruned as (
        delete from $ns.finished where ctid = any(array(
            select old.ctid
            from (
                    select state, place from $ns.prunable where due <= now
                    union all
                    select distinct state, queue from $ns.tallies t
                    where state >= 'done' and jobs > 0 and (
                        select true from $ns.prunable where state = t.state and place = t.queue and due <= now
                    ) is null
                ) p,
                lateral (
                    select ctid from $ns.finished where state = p.state and place = p.place and pos <= now
                    order by pos limit most for update skip locked
                ) old
            limit most
        ))
        returning state, queue, task
    ), tallied as (
        insert into $ns.tallies select -count(*), state, queue, task from pruned group by state, queue, task
    )
    select count(*) into jobs_pruned from pruned;

    delete from $ns.records where ctid = any(array(
        select ctid from $ns.records where expires <= now and expires < 9007199254740991
        order by expires limit most for update skip locked
    ));
    get diagnostics records_pruned = row_count;
    return jobs_pruned + records_pruned;
end $$;

-- A large request travels in parts. If its client goes silent between them, the session keeps its snapshot and locks,
-- and no timeout of the server's applies. Only duly's own connections, which resend, begin their statements so.
create or replace function $ns.end_stranded_sessions() returns boolean language plpgsql as $$
begin
    perform pg_terminate_backend(pid) from pg_stat_get_activity(null)
    where state = 'active' and wait_event = 'ClientRead' and query_start < clock_timestamp() - interval '2 seconds'
        and coalesce(backend_xmin, backend_xid) is not null  -- it has neither while a slow upload is under way
        and starts_with(query, '/* $ns */') and datid = (select oid from pg_database where datname = current_database());
    return true;
exception when insufficient_privilege then
    return false;
end $$;

-- Moves tallies into `counts`, and returns how many. Every write to a finished job leaves a tally, so this is also where
-- `prunable` learns when each finished lane next has a job to prune. `rare_jobs` is kept here too.
-- One transaction at a time may call it.
create or replace function $ns.fold_tallies() returns bigint language plpgsql set enable_hashagg = on as $$
declare
    folded bigint;
begin
    with old as (
        delete from $ns.tallies where ctid = any(array(select ctid from $ns.tallies limit 30000)) returning *
    ), sums as materialized (
        select sum(jobs) as jobs, state, coalesce(queue, '') as queue, task from old
        group by state, task, rollup (queue)
    ), added as (
        insert into $ns.counts as c select *, sha256(convert_to(task, 'UTF8')) from sums where jobs <> 0
        on conflict (queue, task_digest, state) do update set jobs = c.jobs + excluded.jobs
    ), lanes as materialized (
        select state, queue, (select pos from $ns.finished where state = l.state and place = l.queue order by pos limit 1)
        from (select distinct state, queue from sums where state >= 'done' and queue <> '') l
    ), emptied as (
        delete from $ns.prunable where ctid = any(array(
            select (select ctid from $ns.prunable where state = l.state and place = l.queue) from lanes l
            where pos is null
        ))
    ), scheduled as (
        insert into $ns.prunable as p select pos, state, queue from lanes where pos is not null
        on conflict (place, state) do update set due = excluded.due where p.due <> excluded.due
    ), tasks as materialized (
        select task, $ns.jobs_of_task(task) + sum(jobs) as jobs, coalesce(sum(cardinality(ids)), 0) - sum(jobs) as deleted
        from old group by task
    ), indexed as (
        insert into $ns.rare_jobs
        select * from (
            select task, unnest(ids) as id from old where (task in (select task from tasks where jobs <= 2000)) is true
        ) new
        where (select true from $ns.all_jobs where id = new.id limit 1)
        on conflict do nothing
    ), to_sweep as materialized (
        -- Tallies do not say which jobs were deleted. A task's rows are checked once about a quarter of them have been.
        select task from tasks where random() * jobs < 4 * deleted
    ), swept as (
        delete from $ns.rare_jobs r using to_sweep
        where r.task between to_sweep.task and to_sweep.task
            and (select true from $ns.all_jobs where id = r.id limit 1) is null
    )
    select count(*) into folded from old;
    delete from $ns.counts where jobs = 0;
    return folded;
end $$;

-- Folds the tallies, forgets old senders, and answers bells that no worker has. It then rests for fifty times as long
-- as it took, so it stays cheap when an old snapshot keeps these tables from being vacuumed. The time that a great many
-- tallies needed earns no rest, or they would pile up.
create or replace function $ns.tidy() returns boolean language plpgsql set enable_hashagg = on as $$
declare
    began bigint := extract(epoch from clock_timestamp()) * 1000000;
    ended bigint;
    needed bigint;  -- microseconds
begin
    -- The upper bound is for a clock that has been set back.
    if (select last_value from $ns.next_tidy) between began and began + 600000000 then
        return false;
    end if;
    perform $ns.end_stranded_sessions();  -- one of them may have the lock
    if not pg_try_advisory_xact_lock(hashtextextended('$ns tidy', 0)) then
        return false;
    end if;

    needed := 100 * greatest(0, $ns.fold_tallies() - 1000);

    delete from $ns.receipts where ctid = any(array(
        select ctid from $ns.receipts where seen < now() - interval '2 hours' for update skip locked
    ));

    perform $ns.answer_bells(array(select distinct kind from $ns.bells));

    ended := extract(epoch from clock_timestamp()) * 1000000;
    perform setval('$ns.next_tidy', ended + 50 * greatest(0, ended - began - needed));
    return true;
end $$;
