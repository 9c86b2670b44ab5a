create or replace function $ns.prune(most integer, now bigint) returns bigint language plpgsql
set enable_sort = off set enable_hashagg = on as $$
declare
    past_every_name constant text := repeat(E'\xf4\x8f\xbf\xbf', 376);
    jobs_pruned bigint;
    records_pruned bigint;
begin
    with pruned as (
        delete from $ns.finished where ctid = any(array(
            select old.ctid
            from unnest('{done, dead, cancelled}'::$ns.state[]) s,
                lateral (select place from $ns.places(s, '', past_every_name) offset 0) p,
                lateral (
                    select ctid from $ns.finished where state = s and place = p.place and pos <= now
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

-- Adds up the tallies, forgets old senders, and answers bells that no worker has. It then rests for fifty times as long
-- as it took, so it stays cheap when an old snapshot keeps these tables from being vacuumed.
create or replace function $ns.tidy() returns boolean language plpgsql set enable_hashagg = on as $$
declare
    began bigint := extract(epoch from clock_timestamp()) * 1000000;
    ended bigint;
begin
    -- The upper bound is for a clock that has been set back.
    if (select last_value from $ns.next_tidy) between began and began + 600000000 then
        return false;
    end if;
    perform $ns.end_stranded_sessions();  -- one of them may have the lock
    if not pg_try_advisory_xact_lock(hashtextextended('$ns tidy', 0)) then
        return false;
    end if;

    with old as (delete from $ns.tallies returning *)
    insert into $ns.tallies
    select sum(jobs), state, queue, task from old group by state, queue, task having sum(jobs) <> 0;

    delete from $ns.receipts where ctid = any(array(
        select ctid from $ns.receipts where seen < now() - interval '2 hours' for update skip locked
    ));

    perform $ns.answer_bells(array(select distinct kind from $ns.bells));

    ended := extract(epoch from clock_timestamp()) * 1000000;
    perform setval('$ns.next_tidy', ended + 50 * greatest(0, ended - began));
    return true;
end $$;
