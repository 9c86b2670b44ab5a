-- The way in for an exchange of one unfinished job and at most one new record, whose `key` is otherwise null. Its
-- arguments are typed, so nothing is parsed.
-- Returns the time; or null, having written nothing, if anything is out of the ordinary. The sender then calls
-- `exchange`, which alone deals with resends, refusals and locks.
create or replace function $ns.insert_alone_anywhere(
    sender_id text, number bigint, new_stamp bigint, now bigint, id text, queue text, task text, state $ns.state,
    place text, rank bigint, due bigint, label text, tenant text, notes bytea, body bytea,
    key text, expires bigint, value bytea
) returns bigint language plpgsql
set plan_cache_mode = force_generic_plan
set enable_seqscan = off
set enable_bitmapscan = off
set lock_timeout = '2ms'
as $$
#variable_conflict use_variable
begin
    if key is not null then  -- finding it taken only by writing would cost a wait for the disk
        perform r.stamp from $ns.records r where r.key = key;
        if found then
            return null;
        end if;
    end if;
    due := $ns.instant(due, now);
    with receipt as (
        $advance_receipt returning true
    ), tallied as (
        insert into $ns.tallies select 1, state, queue, task, array[id] from receipt
    )
    $insert_into_jobs from receipt;
    if not found then
        return null;
    end if;
    if key is not null then
        $insert_into_records;
    end if;
    perform f.stamp from $ns.finished f where f.id = id;
    if found then
        raise unique_violation;
    end if;
    return now;
exception when unique_violation or lock_not_available then
    return null;
end $$;

-- The same inside a caller's transaction, which keeps no receipt and waits for locks. It catches no exception, and so
-- uses up none of the 64 subtransactions that PostgreSQL tracks cheaply.
create or replace function $ns.insert_within(
    new_stamp bigint, clock bigint, id text, queue text, task text, state_name text, place text, rank bigint,
    due bigint, label text, tenant text, notes bytea, body bytea, key text, expires bigint, value bytea,
    wake text
) returns bigint language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off
as $$
#variable_conflict use_variable
declare
    now bigint := coalesce(clock, (date_part('epoch', clock_timestamp()) * 1000000)::bigint);
    state $ns.state := state_name;
begin
    due := $ns.instant(due, now);
    if key is not null then
        $insert_into_records on conflict do nothing;
        if not found then
            return null;
        end if;
    end if;
    $insert_into_jobs where not exists (select from $ns.finished f where f.id = id) on conflict do nothing;
    if found then
        insert into $ns.tallies select 1, state, queue, task, array[id]
        where not exists (select from $ns.finished f where f.id = id);
        if found then
            return case when $ns.announce_anywhere(wake, null) then now end;
        end if;
        delete from $ns.jobs j where j.id = id;  -- a job with this id finished while the insert waited for it
    end if;
    delete from $ns.records r where r.key = key;
    return null;
end $$;
