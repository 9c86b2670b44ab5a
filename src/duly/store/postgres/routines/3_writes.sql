-- Each function applies all of its writes, or raises: DU001 or a unique violation says that some guard failed.
--
-- Joins on a key say `between x and x`. With `=`, the planner may put a table that looks empty on the outside of the
-- loop and read all of it; this leaves it only the index look-up.

create or replace function $ns.edit_records(lines text, blob bytea, now bigint, new_stamp bigint)
returns boolean language plpgsql as $$
declare
    complete text[];
    vacant text[];
begin
    -- Locks every key, present or not, and in one order. That completes a put which finds its key free, and may, or
    -- finds the stamp that it expects. Any other write to a free key leaves a row with stamp 0, only to hold the lock.
    -- ON CONFLICT sees nothing but the new row, so its `count` carries the expected stamp, or -1 if it is to go again.
    with locked as (
        insert into $ns.records as r (stamp, expires, count, key, value)
        select distinct on (key collate "C")
            case when verb = 'put' and expect <= 0 then new_stamp else 0 end,
            expires,
            case when verb = 'put' and expect > 0 then expect when verb not in ('put', 'add') and expect <= 0 then -1
                else 0 end,
            key,
            value
        from $ns.edits(lines, blob, now)
        order by key collate "C"
        on conflict (key) do update set stamp = new_stamp, expires = excluded.expires, count = 0, value = excluded.value
        where r.stamp = excluded.count and r.stamp > 0 and r.expires > now
        returning key, stamp, count
    )
    select array_agg(key), array_agg(key) filter (where count = -1) into complete, vacant
    from locked where stamp <> 0 or count = -1;
    if vacant is not null then
        delete from $ns.records where key = any(vacant);
    end if;
    if cardinality(complete) = cardinality(string_to_array(lines, E'\n')) then
        return true;
    elsif complete is not null then
        select string_agg(line, E'\n') into lines from string_to_table(lines, E'\n') line
        where split_part(line, E'\t', 3) not in (select unnest(complete));
    end if;

    if exists (select from $ns.failed_edits(lines, now)) then
        raise sqlstate 'DU001';
    end if;

    with e as (
        select distinct on (key) key, verb, expires, value, sum(amount) over (partition by key) as amount
        from $ns.edits(lines, blob, now) order by key, change, write
    ), deleted as (
        delete from $ns.records r using e
        where r.key between e.key and e.key and (e.verb = 'delete' or e.verb = 'check' and r.stamp = 0)
    )
    update $ns.records r set
        stamp = new_stamp,
        count = case when e.verb = 'add' and r.stamp > 0 and r.expires > now then r.count else 0 end + e.amount,
        value = case when e.verb = 'add' and r.stamp > 0 and r.expires > now then r.value else e.value end,
        expires = case when e.verb = 'add' and r.stamp > 0 and r.expires > now then r.expires else e.expires end
    from e where r.key between e.key and e.key and e.verb in ('put', 'add');
    return true;
end $$;

-- Whether a task may be rare. The tallies have no index, so they are read only if the counts leave it open.
create or replace function $ns.is_rare(name text) returns boolean language plpgsql stable as $$
declare
    folded bigint := $ns.jobs_of_task(name);
begin
    if folded > 2000 then
        return false;
    end if;
    return folded + coalesce(sum(jobs), 0) <= 2000 from $ns.tallies where task = name;
end $$;

create or replace function $ns.jobs_of_task(name text) returns bigint language plpgsql stable as $$
begin
    return coalesce(sum(jobs), 0) from $ns.counts where queue = '' and task_digest = sha256(convert_to(name, 'UTF8'));
end $$;

-- `lowest` is the lowest of the ids, or null if any of the jobs is born finished.
create or replace function $ns.insert_jobs(
    groups text, lowest text, blob bytea, now bigint, new_stamp bigint, arrivals bigint[]
) returns boolean language plpgsql as $$
begin
    -- Even a job that is born finished passes through `jobs`, whose key decides a race for an id.
    $insert_into_jobs from $ns.inserts(groups, blob, now, arrivals);

    -- To ask whether the task is rare costs more than a few ids do.
    insert into $ns.tallies
    select jobs, state, queue, task, case when jobs <= 50 or jobs <= 2000 and $ns.is_rare(task) then
        array(select split_part(unnest(string_to_array(lines, E'\n')), E'\t', 3))
    end
    from (
        -- Each place has its own group, and jobs under a limit by key may each have their own place.
        select sum(jobs) as jobs, state, queue, task, string_agg(lines, E'\n') as lines from $ns.groups(groups)
        group by state, queue, task
    ) g;

    -- After the insert, to see a job that finished meanwhile. New ids are usually past every finished one.
    perform from $ns.finished where id >= lowest limit 1;
    if found or lowest is null then
        if exists (select from $ns.finished where id = any(array(select id from $ns.inserts(groups)))) then
            raise sqlstate 'DU001';
        end if;
        with born as (
            delete from $ns.jobs where id = any(array(select id from $ns.inserts(groups) where state >= 'done'))
            returning *
        )
        insert into $ns.finished table born;
    end if;
    return true;
end $$;

-- Returns the ids to announce: the watched jobs that ended, or with `announce_all` every one that did.
-- Each way to move has a statement of its own, since even a part that meets no row takes time to start.
create or replace function $ns.move_jobs(
    groups text, blob bytea, now bigint, new_stamp bigint, arrivals bigint[], announce_all boolean
) returns text[] language plpgsql as $$
declare
    unmoved bigint;
    moved bigint;
    going_on text;
    ending text;
    past text;
    ended text[];
begin
    with g as (
        select jobs, was, state, queue, task, whole from $ns.groups(groups) g
    ), sums as (
        select sum(jobs) as jobs, was, state, queue, task from g group by was, state, queue, task
    ), tallied as (
        insert into $ns.tallies
        select -jobs, was, queue, task from sums where was is distinct from state or was >= 'done'
        union all
        select jobs, state, queue, task from sums where was <> state or state >= 'done'  -- see `fold_tallies`
    )
    select sum(jobs),
        string_agg(whole, E'\r') filter (where was < 'done' and state < 'done'),
        string_agg(whole, E'\r') filter (where was < 'done' and (state < 'done') is not true),
        string_agg(whole, E'\r') filter (where was >= 'done')
    into unmoved, going_on, ending, past from g;

    if going_on is not null then
        update $ns.jobs j set
            rank = m.rank, due = m.due, pos = $ns.pos(m.state, m.rank, m.due), stamp = new_stamp, state = m.state,
            seat = null, place = m.place, notes = m.notes, body = coalesce(m.body, j.body)
        from $ns.moves(going_on, blob, now, arrivals) m where j.id between m.id and m.id and j.stamp = m.expect;
        get diagnostics moved = row_count;
        unmoved := unmoved - moved;
    end if;

    if ending is not null then
        with gone as (
            delete from $ns.jobs j using $ns.moves(ending, blob, now, arrivals) m
            where j.id between m.id and m.id and j.stamp = m.expect
            returning $moved_job, j.watched
        ), kept as (
            $insert_into_finished from gone where state is not null
        )
        select unmoved - count(*), array_agg(id) filter (where watched or announce_all) into unmoved, ended from gone;
    end if;

    if past is not null then
        with gone as (
            delete from $ns.finished j using $ns.moves(past, blob, now, arrivals) m
            where j.id between m.id and m.id and j.stamp = m.expect
            returning $moved_job
        ), revived as (
            $insert_into_jobs from gone where state < 'done'
        ), kept as (
            $insert_into_finished from gone where state >= 'done'
        )
        select unmoved - count(*) into unmoved from gone;
    end if;

    if unmoved > 0 then
        raise sqlstate 'DU001';
    end if;
    return ended;
end $$;

create or replace function $ns.post_messages(lines text, blob bytea, now bigint) returns boolean language plpgsql as $$
begin
    with p as (
        select * from $ns.posts(lines, blob, now)
    ), posted as (
        insert into $ns.messages (due, key, body) select due, key, body from p
    )
    insert into $ns.bells select distinct kind, key from p;
    return true;
end $$;

create or replace function $ns.ack_messages(lines text) returns boolean language plpgsql as $$
declare
    keys text[];
begin
    keys := array(
        select key from $ns.keepers where key = any(array(select key from $ns.acks(lines))) order by key for update
    );
    delete from $ns.messages m using (select key, unnest(messages) as id from $ns.acks(lines)) a
    where m.id between a.id and a.id and m.key is not distinct from a.key;
    return $ns.reschedule(keys, true);
end $$;
