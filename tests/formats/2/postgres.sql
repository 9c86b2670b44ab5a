SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA duly_stored;
CREATE TYPE duly_stored.reply AS (
	id text,
	queue text,
	task text,
	state text,
	place text,
	rank bigint,
	due bigint,
	stamp bigint,
	label text,
	tenant text,
	notes bytea,
	body bytea,
	part integer,
	change integer,
	write integer
);
CREATE TYPE duly_stored.state AS ENUM (
    'scheduled',
    'held',
    'ready',
    'running',
    'done',
    'dead',
    'cancelled'
);
CREATE FUNCTION duly_stored.ack_messages(lines text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    keys text[];
begin
    keys := array(
        select key from duly_stored.keepers where key = any(array(select key from duly_stored.acks(lines))) order by key for update
    );
    delete from duly_stored.messages m using (select key, unnest(messages) as id from duly_stored.acks(lines)) a
    where m.id between a.id and a.id and m.key is not distinct from a.key;
    return duly_stored.reschedule(keys, true);
end $$;
CREATE FUNCTION duly_stored.acks(lines text) RETURNS TABLE(key text, messages bigint[])
    LANGUAGE sql STABLE
    AS $$
    select c[2], string_to_array(c[3], ',')::bigint[] from duly_stored.cells(lines)
$$;
CREATE FUNCTION duly_stored.announce(work text, results text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    channels text[];
    waiter text;
    next_group text := 'waiter:';
    channel text;
    payload text;
    done boolean;
begin
    if pg_notification_queue_usage() > 0.9 then
        raise notice 'the notification queue is full' using errcode = 'DU002';
        return true;
    end if;
    if work is not null then
        -- Unless it is for all, it goes to the first waiter of each group. ';' sorts just after ':'.
        while strpos(E'\n' || translate(work, E'\r', E'\n'), E'\n!') = 0 loop
            select key into waiter from duly_stored.records where key > next_group and key < 'waiter;' order by key limit 1;
            exit when not found;
            channels := channels || ('duly waiter ' || split_part(waiter, ':', 4));
            next_group := 'waiter:' || split_part(waiter, ':', 2) || ';';
        end loop;
        -- With no waiter, all are notified too: one may come before a caller's transaction commits.
        foreach channel in array coalesce(channels, '{duly_stored.all}') || 'duly_stored.work'::text loop
            foreach payload in array string_to_array(work, E'\r') loop
                done := pg_notify(channel, payload) is null;
            end loop;
        end loop;
    end if;
    if results is not null then
        foreach payload in array string_to_array(results, E'\r') loop
            done := pg_notify('duly_stored.results', payload) is null;
        end loop;
    end if;
    return true;
end $$;
CREATE FUNCTION duly_stored.announce_anywhere(work text, results text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    AS $$
declare
    channels text[];
    waiter text;
    next_group text := 'waiter:';
    channel text;
    payload text;
    done boolean;
begin
    if pg_notification_queue_usage() > 0.9 then
        raise notice 'the notification queue is full' using errcode = 'DU002';
        return true;
    end if;
    if work is not null then
        -- Unless it is for all, it goes to the first waiter of each group. ';' sorts just after ':'.
        while strpos(E'\n' || translate(work, E'\r', E'\n'), E'\n!') = 0 loop
            select key into waiter from duly_stored.records where key > next_group and key < 'waiter;' order by key limit 1;
            exit when not found;
            channels := channels || ('duly waiter ' || split_part(waiter, ':', 4));
            next_group := 'waiter:' || split_part(waiter, ':', 2) || ';';
        end loop;
        -- With no waiter, all are notified too: one may come before a caller's transaction commits.
        foreach channel in array coalesce(channels, '{duly_stored.all}') || 'duly_stored.work'::text loop
            foreach payload in array string_to_array(work, E'\r') loop
                done := pg_notify(channel, payload) is null;
            end loop;
        end loop;
    end if;
    if results is not null then
        foreach payload in array string_to_array(results, E'\r') loop
            done := pg_notify('duly_stored.results', payload) is null;
        end loop;
    end if;
    return true;
end $$;
CREATE FUNCTION duly_stored.answer_bells(kinds text[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    kind_now text;
    keys text[];
begin
    for kind_now in select k from unnest(kinds) k where (select true from duly_stored.bells where kind = k limit 1) loop
        -- Only the holder of this lock adds keepers of the kind, so the insert meets no other.
        continue when not pg_try_advisory_xact_lock(hashtextextended('duly_stored bells ' || kind_now, 0));
        with rung as (
            select key, array_agg(ctid) as bells
            from (select ctid, key from duly_stored.bells where kind = kind_now limit 20000) b group by key
        ), seen as materialized (
            select key, bells, (select true from duly_stored.keepers where key = rung.key) as known from rung
        ), mine as materialized (
            select * from seen
            where known is null or (select true from duly_stored.keepers where key = seen.key for update skip locked)
        ), added as (
            insert into duly_stored.keepers select 9007199254740991, 0, key, kind_now from mine where known is null
        ), answered as (
            delete from duly_stored.bells where ctid = any(array(select unnest(bells) from mine))
        )
        select array_agg(key) into keys from mine;
        perform duly_stored.reschedule(keys, false);
    end loop;
    return true;
end $$;
CREATE FUNCTION duly_stored.busy_changes(inserts text, moves text, edits text, acks text) RETURNS duly_stored.reply[]
    LANGUAGE plpgsql
    AS $$
declare
    busy integer[];
begin
    begin
        busy := array(
            select m.change from duly_stored.moves(moves) m
            where (select true from duly_stored.all_jobs where id = m.id limit 1)
                and (select true from duly_stored.jobs where id = m.id for update skip locked) is null
                and (select true from duly_stored.finished where id = m.id for update skip locked) is null
            union all
            select c[1]::integer from duly_stored.cells(acks)
            where (select true from duly_stored.keepers where key = c[2])
                and (select true from duly_stored.keepers where key = c[2] for update skip locked) is null
        );
        raise sqlstate 'DU001';  -- lets go of the rows, which would be locked out of order
    exception when sqlstate 'DU001' then null;
    end;
    busy := busy || array(
        select change from duly_stored.edits(edits) e
        where (key in (select duly_stored.locked_names(array(select distinct key from duly_stored.edits(edits) d), false))) is true
        union all
        select change from duly_stored.inserts(inserts) i
        where (id in (select duly_stored.locked_names(array(select id from duly_stored.inserts(inserts) d), true))) is true
    );
    return array(
        select (null, null, null, null, null, null, null, null, null, null, null, null, -6, change, 0)::duly_stored.reply
        from unnest(busy) change group by change
    );
end $$;
CREATE FUNCTION duly_stored.cells(lines text) RETURNS TABLE(c text[])
    LANGUAGE sql IMMUTABLE
    AS $$
    select string_to_array(unnest(string_to_array(lines collate "C", E'\n')), E'\t') offset 0
$$;
CREATE FUNCTION duly_stored.claim_jobs(lanes text, wanted integer, holder text, now bigint, new_stamp bigint, budget bigint) RETURNS SETOF duly_stored.reply
    LANGUAGE plpgsql
    SET enable_hashagg TO 'on'
    AS $$
declare
    began timestamptz := clock_timestamp();
    numbers integer[];
    states duly_stored.state[];
    places text[];
    heads bigint[];
    seats jsonb;
    picked record;
    addresses tid[];
    summary duly_stored.reply;
begin
    select array_agg(number - 1), array_agg(state), array_agg(place), array_agg(head)
    into numbers, states, places, heads
    from (
        select l.number, l.state, l.place, first.pos as head
        from (select row_number() over () as number, * from duly_stored.lanes(lanes)) l, lateral (
            select pos from duly_stored.jobs
            where state = l.state and place = l.place and pos >= l.floor
                and (l.unless = '' or (select true from duly_stored.records where key = l.unless and expires > now) is null)
            order by pos limit 1
        ) first
        limit wanted + 1
    ) found;
    summary.part := -9;
    summary.due := extract(epoch from clock_timestamp() - began) * 1000000;
    summary.rank := 0;
    if numbers is not null then
        -- The jobs are read as they are locked, and updated afterwards: to join the update to them would cost more.
        for picked in
            with locked as (
                select l.number, l.state as was, j.*, sum(j.size) over (rows unbounded preceding) - j.size as bytes_before
                from unnest(numbers[:wanted], states[:wanted], places[:wanted], heads[:wanted])
                    l (number, state, place, head),
                lateral (
                    select ctid as address, id, queue, task, label, tenant, rank, due, notes, body,
                        length(notes) + length(body) as size
                    from duly_stored.jobs where state = l.state and place = l.place and pos >= l.head
                    order by pos, id collate "POSIX"
                    limit (wanted - 1) / least(wanted, cardinality(numbers)) + 1 for update skip locked
                ) j
                limit wanted
            ), groups as (
                select count(*) as jobs, number, was, queue, task, array_agg(address) as addresses,
                    string_agg(id, E'\t') as ids, string_agg(label, E'\t') as labels, string_agg(tenant, E'\t') as tenants,
                    string_agg(int8send(rank), '') || string_agg(int8send(due), '')
                        || string_agg(int8send(length(notes)::bigint << 32 | length(body)), '') as figures,
                    string_agg(notes, '') || string_agg(body, '') as bytes
                from locked where bytes_before < budget group by number, was, queue, task
            ), tallied as (
                insert into duly_stored.tallies
                select -jobs, was, queue, task from groups union all select jobs, 'running', queue, task from groups
            )
            table groups
        loop
            addresses := addresses || picked.addresses;
            return next (
                picked.ids, picked.queue, picked.task, null, null, null, null, null, picked.labels, picked.tenants,
                picked.figures, picked.bytes, -1, picked.number, null
            )::duly_stored.reply;
        end loop;
        -- A job's seat is the number of its lane, by which a resent claim is put in the same order.
        if cardinality(numbers) > 1 then
            select jsonb_object_agg(state::text || place, number) into seats
            from unnest(numbers, states, places) l (number, state, place);
        end if;
        update duly_stored.jobs set state = 'running', place = holder, stamp = new_stamp,
            seat = case when seats is not null then (seats ->> (state::text || place))::integer end
        where ctid = any(addresses);
        -- From the tail, so as not to walk over the jobs just claimed.
        select count(*) into summary.rank from unnest(states, places, heads) l (state, place, head)
        where (
            select true from duly_stored.jobs where state = l.state and place = l.place and pos >= l.head
            order by pos desc limit 1
        );
    end if;
    return next summary;
end $$;
CREATE FUNCTION duly_stored.claim_keepers(holder text, kinds text[], wanted integer, hold bigint, now bigint, new_stamp bigint, patience text, budget bigint) RETURNS SETOF duly_stored.reply
    LANGUAGE plpgsql
    AS $$
declare
    keys text[];
    locked text[];
begin
    perform duly_stored.answer_bells(kinds);
    keys := array(
        select k.key from unnest(kinds) wanted_kind, lateral (
            select key, due from duly_stored.keepers where kind = wanted_kind and due <= now and held_until <= now
            order by due limit wanted for update skip locked
        ) k
        order by k.due, k.key limit wanted
    );
    if cardinality(keys) > 1 then
        keys := array(
            select k from (
                select k, sum(size) over (rows unbounded preceding) - size as bytes_before
                from unnest(keys) k, lateral (
                    select coalesce(sum(octet_length(body)), 0)
                        + coalesce((select octet_length(value) from duly_stored.records where key = k and expires > now), 0)
                    from duly_stored.inbox(k, now, budget)
                ) sizes (size)
            ) sized
            where bytes_before < budget
        );
    end if;
    while cardinality(keys) > 0 loop
        begin
            perform set_config('lock_timeout', patience, true);
            insert into duly_stored.records as r select new_stamp, 9007199254740991, 0, k, '' from unnest(keys) k
            order by k collate "C"
            on conflict (key) do update set stamp = new_stamp, expires = excluded.expires,
                count = case when r.expires > now then r.count else 0 end,
                value = case when r.expires > now then r.value else '' end;
            perform set_config('lock_timeout', '2s', true);
            exit;
        exception when lock_not_available or deadlock_detected then
            locked := array(select duly_stored.locked_names(keys, false));
            perform set_config('lock_timeout', '2s', true);
            keys := array(select k from unnest(keys) k where k <> all(locked));
        end;
    end loop;
    if cardinality(keys) = 0 then
        return;
    end if;
    return query
    with held as (
        update duly_stored.keepers k set held_until = now + hold, held_by = holder
        from unnest(keys) taken where k.key between taken and taken
        returning k.key, k.kind
    )
    select r.key, held.kind, null, null, null, r.count, r.expires, r.stamp, null, null, r.value, null::bytea,
        -3, null::integer, null::integer
    from held, lateral (select * from duly_stored.records where key = held.key limit 1) r;
    return query
    select k, null, null, null, null, m.id, m.due, null::bigint, null, null, null::bytea, m.body,
        -4, null::integer, null::integer
    from unnest(keys) k, duly_stored.inbox(k, now, budget) m;
end $$;
CREATE FUNCTION duly_stored.claimed_before(holder text, claim_stamp bigint, budget bigint) RETURNS SETOF duly_stored.reply
    LANGUAGE sql STABLE
    AS $$
    select id, queue, task, state::text, place, rank, due, stamp, label, tenant,
        case when fits then notes end, case when fits then body end,
        case when fits then -10 else -12 end, null::integer, null::integer
    from (
        select *, coalesce(sum(octet_length(notes) + octet_length(body)) over earlier, 0) < budget as fits
        from duly_stored.jobs where state = 'running' and place = holder and stamp = claim_stamp
        window earlier as (order by seat, rank, id rows between unbounded preceding and 1 preceding)
    ) j
    order by seat, rank, id
$$;
CREATE FUNCTION duly_stored.edit_records(lines text, blob bytea, now bigint, new_stamp bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    complete text[];
    vacant text[];
begin
    -- Locks every key, present or not, and in one order. That completes a put which finds its key free, and may, or
    -- finds the stamp that it expects. Any other write to a free key leaves a row with stamp 0, only to hold the lock.
    -- ON CONFLICT sees nothing but the new row, so its `count` carries the expected stamp, or -1 if it is to go again.
    with locked as (
        insert into duly_stored.records as r (stamp, expires, count, key, value)
        select distinct on (key collate "C")
            case when verb = 'put' and expect <= 0 then new_stamp else 0 end,
            expires,
            case when verb = 'put' and expect > 0 then expect when verb not in ('put', 'add') and expect <= 0 then -1
                else 0 end,
            key,
            value
        from duly_stored.edits(lines, blob, now)
        order by key collate "C"
        on conflict (key) do update set stamp = new_stamp, expires = excluded.expires, count = 0, value = excluded.value
        where r.stamp = excluded.count and r.stamp > 0 and r.expires > now
        returning key, stamp, count
    )
    select array_agg(key), array_agg(key) filter (where count = -1) into complete, vacant
    from locked where stamp <> 0 or count = -1;
    if vacant is not null then
        delete from duly_stored.records where key = any(vacant);
    end if;
    if cardinality(complete) = cardinality(string_to_array(lines, E'\n')) then
        return true;
    elsif complete is not null then
        select string_agg(line, E'\n') into lines from string_to_table(lines, E'\n') line
        where split_part(line, E'\t', 3) not in (select unnest(complete));
    end if;
    if exists (select from duly_stored.failed_edits(lines, now)) then
        raise sqlstate 'DU001';
    end if;
    with e as (
        select distinct on (key) key, verb, expires, value, sum(amount) over (partition by key) as amount
        from duly_stored.edits(lines, blob, now) order by key, change, write
    ), deleted as (
        delete from duly_stored.records r using e
        where r.key between e.key and e.key and (e.verb = 'delete' or e.verb = 'check' and r.stamp = 0)
    )
    update duly_stored.records r set
        stamp = new_stamp,
        count = case when e.verb = 'add' and r.stamp > 0 and r.expires > now then r.count else 0 end + e.amount,
        value = case when e.verb = 'add' and r.stamp > 0 and r.expires > now then r.value else e.value end,
        expires = case when e.verb = 'add' and r.stamp > 0 and r.expires > now then r.expires else e.expires end
    from e where r.key between e.key and e.key and e.verb in ('put', 'add');
    return true;
end $$;
CREATE FUNCTION duly_stored.edits(lines text, blob bytea DEFAULT NULL::bytea, now bigint DEFAULT 0) RETURNS TABLE(change integer, write integer, key text, verb text, expect bigint, amount bigint, cap bigint, expires bigint, value bytea)
    LANGUAGE sql STABLE
    AS $$
    select c[1]::integer, c[2]::integer, c[3], c[4], c[5]::bigint, c[6]::bigint, nullif(c[7], '')::bigint,
        duly_stored.instant(c[8]::bigint, now), substr(blob, c[9]::integer, c[10]::integer)
    from duly_stored.cells(lines) offset 0
$$;
CREATE FUNCTION duly_stored.end_stranded_sessions() RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    perform pg_terminate_backend(pid) from pg_stat_get_activity(null)
    where state = 'active' and wait_event = 'ClientRead' and query_start < clock_timestamp() - interval '2 seconds'
        and coalesce(backend_xmin, backend_xid) is not null  -- it has neither while a slow upload is under way
        and starts_with(query, '/* duly_stored */') and datid = (select oid from pg_database where datname = current_database());
    return true;
exception when insufficient_privilege then
    return false;
end $$;
CREATE FUNCTION duly_stored.exchange(sender_id text, number bigint, new_stamp bigint, clock bigint, patience text, inserts text, lowest_id text, moves text, edits text, posts text, acks text, arrival_count integer, blob bytea, prune integer, holder text, lanes text, wanted integer, kinds text, keepers integer, hold bigint, reads text, budget bigint, wake text) RETURNS SETOF duly_stored.reply
    LANGUAGE plpgsql
    SET lock_timeout TO '2s'
    AS $$
declare
    now bigint := coalesce(clock, (date_part('epoch', clock_timestamp()) * 1000000)::bigint);
    earlier duly_stored.receipts;
    untidy boolean;
    arrivals bigint[];
    refused duly_stored.reply[];
    newly_refused duly_stored.reply[];
    fruitless integer;
    ended text[];
    summary duly_stored.reply;
    claim_rows integer := 0;
    done boolean;  -- an assignment calls a function without starting the executor, as PERFORM would
begin
    update duly_stored.receipts set sequence = number, seen = now(), refusals = null
where sender = sender_id and era = number >> 8 and sequence < number;
    if not found and sender_id is not null then
        earlier := duly_stored.find_receipt(sender_id, number);
        untidy := true;
        if earlier.sequence is not null then
            if earlier.sequence = number then
                return query
                select * from duly_stored.refusals_within(earlier.refusals, budget)
                union all
                select * from duly_stored.claimed_before(holder, new_stamp + 1, budget);
            end if;
            summary.part := -2;
            summary.stamp := now;
            summary.due := case when holder is not null then now end;
            return next summary;
            return query select * from duly_stored.read(reads::jsonb, now, budget);
            return;
        end if;
    end if;
    -- Guards nearly always hold, so everything is written at once. If one fails or meets a lock, that is undone, the
    -- changes at fault are struck out, and the rest are written again.
    while blob is not null loop
        begin
            done := set_config('lock_timeout', patience, true) is null;
            if coalesce(moves, edits, posts, acks) is not null or arrival_count > 0 then
                if edits is not null then
                    done := duly_stored.edit_records(edits, blob, now, new_stamp);
                end if;
                if arrival_count > 0 then
                    arrivals := array(select nextval('duly_stored.arrivals') from generate_series(1, arrival_count));
                end if;
                if moves is not null then
                    ended := duly_stored.move_jobs(moves, blob, now, new_stamp, arrivals, sender_id is null);
                end if;
                if posts is not null then
                    done := duly_stored.post_messages(posts, blob, now);
                end if;
                if acks is not null then
                    done := duly_stored.ack_messages(acks);
                end if;
            end if;
            if inserts is not null then
                done := duly_stored.insert_jobs(inserts, lowest_id, blob, now, new_stamp, arrivals);
            end if;
            exit;
        exception
            when sqlstate 'DU001' or unique_violation then
                newly_refused := duly_stored.failed_guards(inserts, moves, edits, now);
            when lock_not_available or deadlock_detected then
                if sender_id is null then
                    raise;
                end if;
                newly_refused := duly_stored.busy_changes(inserts, moves, edits, acks);
        end;
        ended := null;
        if cardinality(newly_refused) > 0 then
            refused := refused || newly_refused;
            inserts := duly_stored.groups_without(inserts, newly_refused);
            moves := duly_stored.groups_without(moves, newly_refused);
            edits := duly_stored.without(edits, newly_refused);
            posts := duly_stored.without(posts, newly_refused);
            acks := duly_stored.without(acks, newly_refused);
        else  -- whatever was in the way has gone, or was no row
            fruitless := coalesce(fruitless, 0) + 1;
            if fruitless = 20 then
                raise 'other transactions keep getting in the way' using errcode = 'serialization_failure';
            elsif fruitless = 3 and sender_id is not null then
                patience := '100ms';
            end if;
        end if;
    end loop;
    if num_nonnulls(refused, ended, prune, holder, reads, untidy) > 0 or sender_id is null then
        done := set_config('lock_timeout', '2s', true) is null;
        if refused is not null then
            update duly_stored.receipts set refusals = refused where sender = sender_id and era = number >> 8;
            return query select * from duly_stored.refusals_within(refused, case when sender_id is not null then budget end);
        end if;
        if sender_id is null then
            done := duly_stored.announce_anywhere(wake, array_to_string(ended, E'\r'));
        elsif cardinality(ended) > 0 then
            return query select r.* from unnest(ended) e, duly_stored.record_reply(e, null, null, null, null, -5) r;
        end if;
        if prune is not null then
            summary.rank := duly_stored.prune(prune, now);
        end if;
        if holder is not null then
            summary := duly_stored.promote(summary, now, new_stamp + 1);
        end if;
        if lanes is not null then
            return query select * from duly_stored.claim_jobs(lanes, wanted, holder, now, new_stamp + 1, budget);
            get diagnostics claim_rows = row_count;
            if claim_rows > 64 and number % 8 = 0 then  -- jobs of many queues leave tallies faster than heartbeats fold
                untidy := true;
            end if;
        end if;
        -- With no change and no job claimed, there is nothing that a crash must not undo: a keeper's turn is fenced by
        -- its claim's stamp, and the rest is done again. So this commit need not wait for the disk, or for a standby.
        if sender_id is not null and claim_rows <= 1 and coalesce(inserts, moves, edits, posts, acks) is null then
            done := set_config('synchronous_commit', 'off', true) is null;
        end if;
        if kinds is not null then
            declare
                kind_list text[] := string_to_array(kinds, E'\n');
                next_keeper bigint := duly_stored.next_keeper(kind_list, now);
            begin
                if next_keeper <= now then
                    return query select * from duly_stored.claim_keepers(
                        holder, kind_list, keepers, hold, now, new_stamp + 1, patience, budget
                    );
                    next_keeper := duly_stored.next_keeper(kind_list, now);
                end if;
                summary.due := least(summary.due, next_keeper);
            end;
        end if;
        if reads is not null then
            declare
                asked jsonb := reads;
            begin
                if asked ? 'watch' then
                    done := duly_stored.watch(array(select jsonb_array_elements_text(asked -> 'watch')), patience);
                end if;
                return query select * from duly_stored.read(asked, now, budget);
            end;
        end if;
        if sender_id is not null and (untidy or prune is not null) then
            done := duly_stored.tidy();
        end if;
    end if;
    summary.part := -2;
    summary.stamp := now;
    return next summary;
end $$;
CREATE FUNCTION duly_stored.exchange_anywhere(sender_id text, number bigint, new_stamp bigint, clock bigint, patience text, inserts text, lowest_id text, moves text, edits text, posts text, acks text, arrival_count integer, blob bytea, prune integer, holder text, lanes text, wanted integer, kinds text, keepers integer, hold bigint, reads text, budget bigint, wake text) RETURNS SETOF duly_stored.reply
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_indexonlyscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_hashagg TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '2s'
    AS $$
declare
    now bigint := coalesce(clock, (date_part('epoch', clock_timestamp()) * 1000000)::bigint);
    earlier duly_stored.receipts;
    untidy boolean;
    arrivals bigint[];
    refused duly_stored.reply[];
    newly_refused duly_stored.reply[];
    fruitless integer;
    ended text[];
    summary duly_stored.reply;
    claim_rows integer := 0;
    done boolean;  -- an assignment calls a function without starting the executor, as PERFORM would
begin
    update duly_stored.receipts set sequence = number, seen = now(), refusals = null
where sender = sender_id and era = number >> 8 and sequence < number;
    if not found and sender_id is not null then
        earlier := duly_stored.find_receipt(sender_id, number);
        untidy := true;
        if earlier.sequence is not null then
            if earlier.sequence = number then
                return query
                select * from duly_stored.refusals_within(earlier.refusals, budget)
                union all
                select * from duly_stored.claimed_before(holder, new_stamp + 1, budget);
            end if;
            summary.part := -2;
            summary.stamp := now;
            summary.due := case when holder is not null then now end;
            return next summary;
            return query select * from duly_stored.read(reads::jsonb, now, budget);
            return;
        end if;
    end if;
    -- Guards nearly always hold, so everything is written at once. If one fails or meets a lock, that is undone, the
    -- changes at fault are struck out, and the rest are written again.
    while blob is not null loop
        begin
            done := set_config('lock_timeout', patience, true) is null;
            if coalesce(moves, edits, posts, acks) is not null or arrival_count > 0 then
                if edits is not null then
                    done := duly_stored.edit_records(edits, blob, now, new_stamp);
                end if;
                if arrival_count > 0 then
                    arrivals := array(select nextval('duly_stored.arrivals') from generate_series(1, arrival_count));
                end if;
                if moves is not null then
                    ended := duly_stored.move_jobs(moves, blob, now, new_stamp, arrivals, sender_id is null);
                end if;
                if posts is not null then
                    done := duly_stored.post_messages(posts, blob, now);
                end if;
                if acks is not null then
                    done := duly_stored.ack_messages(acks);
                end if;
            end if;
            if inserts is not null then
                done := duly_stored.insert_jobs(inserts, lowest_id, blob, now, new_stamp, arrivals);
            end if;
            exit;
        exception
            when sqlstate 'DU001' or unique_violation then
                newly_refused := duly_stored.failed_guards(inserts, moves, edits, now);
            when lock_not_available or deadlock_detected then
                if sender_id is null then
                    raise;
                end if;
                newly_refused := duly_stored.busy_changes(inserts, moves, edits, acks);
        end;
        ended := null;
        if cardinality(newly_refused) > 0 then
            refused := refused || newly_refused;
            inserts := duly_stored.groups_without(inserts, newly_refused);
            moves := duly_stored.groups_without(moves, newly_refused);
            edits := duly_stored.without(edits, newly_refused);
            posts := duly_stored.without(posts, newly_refused);
            acks := duly_stored.without(acks, newly_refused);
        else  -- whatever was in the way has gone, or was no row
            fruitless := coalesce(fruitless, 0) + 1;
            if fruitless = 20 then
                raise 'other transactions keep getting in the way' using errcode = 'serialization_failure';
            elsif fruitless = 3 and sender_id is not null then
                patience := '100ms';
            end if;
        end if;
    end loop;
    if num_nonnulls(refused, ended, prune, holder, reads, untidy) > 0 or sender_id is null then
        done := set_config('lock_timeout', '2s', true) is null;
        if refused is not null then
            update duly_stored.receipts set refusals = refused where sender = sender_id and era = number >> 8;
            return query select * from duly_stored.refusals_within(refused, case when sender_id is not null then budget end);
        end if;
        if sender_id is null then
            done := duly_stored.announce_anywhere(wake, array_to_string(ended, E'\r'));
        elsif cardinality(ended) > 0 then
            return query select r.* from unnest(ended) e, duly_stored.record_reply(e, null, null, null, null, -5) r;
        end if;
        if prune is not null then
            summary.rank := duly_stored.prune(prune, now);
        end if;
        if holder is not null then
            summary := duly_stored.promote(summary, now, new_stamp + 1);
        end if;
        if lanes is not null then
            return query select * from duly_stored.claim_jobs(lanes, wanted, holder, now, new_stamp + 1, budget);
            get diagnostics claim_rows = row_count;
            if claim_rows > 64 and number % 8 = 0 then  -- jobs of many queues leave tallies faster than heartbeats fold
                untidy := true;
            end if;
        end if;
        -- With no change and no job claimed, there is nothing that a crash must not undo: a keeper's turn is fenced by
        -- its claim's stamp, and the rest is done again. So this commit need not wait for the disk, or for a standby.
        if sender_id is not null and claim_rows <= 1 and coalesce(inserts, moves, edits, posts, acks) is null then
            done := set_config('synchronous_commit', 'off', true) is null;
        end if;
        if kinds is not null then
            declare
                kind_list text[] := string_to_array(kinds, E'\n');
                next_keeper bigint := duly_stored.next_keeper(kind_list, now);
            begin
                if next_keeper <= now then
                    return query select * from duly_stored.claim_keepers(
                        holder, kind_list, keepers, hold, now, new_stamp + 1, patience, budget
                    );
                    next_keeper := duly_stored.next_keeper(kind_list, now);
                end if;
                summary.due := least(summary.due, next_keeper);
            end;
        end if;
        if reads is not null then
            declare
                asked jsonb := reads;
            begin
                if asked ? 'watch' then
                    done := duly_stored.watch(array(select jsonb_array_elements_text(asked -> 'watch')), patience);
                end if;
                return query select * from duly_stored.read(asked, now, budget);
            end;
        end if;
        if sender_id is not null and (untidy or prune is not null) then
            done := duly_stored.tidy();
        end if;
    end if;
    summary.part := -2;
    summary.stamp := now;
    return next summary;
end $$;
CREATE FUNCTION duly_stored.failed_edits(edits text, now bigint) RETURNS SETOF duly_stored.reply
    LANGUAGE sql STABLE
    AS $$
    select r.key, null, null, null, null, r.count, r.expires, r.stamp, null, null, r.value, null::bytea,
        -8, e.change, e.write
    from duly_stored.edits(edits) e
    left join lateral (select * from duly_stored.records where key = e.key and expires > now and stamp > 0 limit 1) r on true
    where (e.expect <> -1 or e.cap is not null)
        and (e.expect not in (-1, coalesce(r.stamp, 0)) or coalesce(r.count, 0)::numeric + e.amount > e.cap)
$$;
CREATE FUNCTION duly_stored.failed_guards(inserts text, moves text, edits text, now bigint) RETURNS duly_stored.reply[]
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return array(
        select distinct on (change) failed::duly_stored.reply from (
            select j.id, j.queue, j.task, j.state::text, j.place, j.rank, j.due, j.stamp, j.label, j.tenant, j.notes,
                null::bytea as body, -7 as part, w.change, w.write
            from (
                select change, write, id, null as expect from duly_stored.inserts(inserts)
                union all
                select change, write, id, expect from duly_stored.moves(moves)
            ) w
            left join lateral (select * from duly_stored.all_jobs where id = w.id limit 1) j on true
            where j.stamp is distinct from w.expect
            union all
            select * from duly_stored.failed_edits(edits, now) e
        ) failed
        order by change, write
    );
end $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE duly_stored.receipts (
    era bigint NOT NULL,
    sequence bigint NOT NULL,
    seen timestamp with time zone NOT NULL,
    sender text NOT NULL COLLATE pg_catalog."C",
    refusals duly_stored.reply[]
)
WITH (fillfactor='50', autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='2000');
CREATE FUNCTION duly_stored.find_receipt(sender_id text, number bigint) RETURNS duly_stored.receipts
    LANGUAGE plpgsql
    AS $$
declare
    last duly_stored.receipts;
begin
    if current_setting('transaction_isolation') <> 'read committed' then  -- the next connection will allow for it
        raise 'the default isolation level has changed' using errcode = 'serialization_failure';
    end if;
    perform pg_advisory_xact_lock(hashtextextended('duly_stored sender ' || sender_id, 0));
    select * into last from duly_stored.receipts where sender = sender_id order by era desc limit 1 for update;
    if last.sequence >= number then
        return last;
    end if;
    delete from duly_stored.receipts where sender = sender_id and era = last.era;
    insert into duly_stored.receipts values (number >> 8, number, now(), sender_id, null);
    return null;
end $$;
CREATE FUNCTION duly_stored.fold_tallies() RETURNS bigint
    LANGUAGE plpgsql
    SET enable_hashagg TO 'on'
    AS $$
declare
    folded bigint;
begin
    with old as (
        delete from duly_stored.tallies where ctid = any(array(select ctid from duly_stored.tallies limit 30000)) returning *
    ), sums as materialized (
        select sum(jobs) as jobs, state, coalesce(queue, '') as queue, task from old
        group by state, task, rollup (queue)
    ), added as (
        insert into duly_stored.counts as c select *, sha256(convert_to(task, 'UTF8')) from sums where jobs <> 0
        on conflict (queue, task_digest, state) do update set jobs = c.jobs + excluded.jobs
    ), lanes as materialized (
        select state, queue, (select pos from duly_stored.finished where state = l.state and place = l.queue order by pos limit 1)
        from (select distinct state, queue from sums where state >= 'done' and queue <> '') l
    ), emptied as (
        delete from duly_stored.prunable where ctid = any(array(
            select (select ctid from duly_stored.prunable where state = l.state and place = l.queue) from lanes l
            where pos is null
        ))
    ), scheduled as (
        insert into duly_stored.prunable as p select pos, state, queue from lanes where pos is not null
        on conflict (place, state) do update set due = excluded.due where p.due <> excluded.due
    ), tasks as materialized (
        select task, duly_stored.jobs_of_task(task) + sum(jobs) as jobs, coalesce(sum(cardinality(ids)), 0) - sum(jobs) as deleted
        from old group by task
    ), indexed as (
        insert into duly_stored.rare_jobs
        select * from (
            select task, unnest(ids) as id from old where (task in (select task from tasks where jobs <= 2000)) is true
        ) new
        where (select true from duly_stored.all_jobs where id = new.id limit 1)
        on conflict do nothing
    ), to_sweep as materialized (
        -- Tallies do not say which jobs were deleted. A task's rows are checked once about a quarter of them have been.
        select task from tasks where random() * jobs < 4 * deleted
    ), swept as (
        delete from duly_stored.rare_jobs r using to_sweep
        where r.task between to_sweep.task and to_sweep.task
            and (select true from duly_stored.all_jobs where id = r.id limit 1) is null
    )
    select count(*) into folded from old;
    delete from duly_stored.counts where jobs = 0;
    return folded;
end $$;
CREATE FUNCTION duly_stored.groups(groups text) RETURNS TABLE(jobs integer, was duly_stored.state, state duly_stored.state, place text, queue text, task text, lines text, whole text)
    LANGUAGE sql STABLE
    AS $$
    select c[1]::integer, nullif(c[2], '')::duly_stored.state, nullif(c[3], '')::duly_stored.state, c[4], c[5], c[6],
        split_part(g, E'\f', 2), g
    from (
        select string_to_array(split_part(g, E'\f', 1), E'\t') as c, g
        from (select unnest(string_to_array(groups collate "C", E'\r')) as g) each_group offset 0
    ) split
$$;
CREATE FUNCTION duly_stored.groups_without(groups text, refusals duly_stored.reply[]) RETURNS text
    LANGUAGE plpgsql STABLE STRICT
    AS $$
begin
    return string_agg(rebuilt, E'\r') from (
        select format(E'%s\t%s\t%s\t%s\t%s\t%s\f', count(*), was, state, place, queue, task) || string_agg(line, E'\n')
        from duly_stored.groups(groups) g, string_to_table(g.lines, E'\n') line
        where split_part(line, E'\t', 1)::integer not in (select change from unnest(refusals))
        group by was, state, place, queue, task
    ) kept (rebuilt);
end $$;
CREATE FUNCTION duly_stored.inbox(keeper text, now bigint, budget bigint) RETURNS TABLE(id bigint, due bigint, body bytea)
    LANGUAGE sql STABLE
    AS $$
    select id, due, body from (
        select *, sum(octet_length(body)) over (rows unbounded preceding) - octet_length(body) as bytes_before
        from (select id, due, body from duly_stored.messages where key = keeper and due <= now order by due, id + 0 limit 1000) m
    ) sized
    where bytes_before < budget
$$;
CREATE FUNCTION duly_stored.insert_alone(sender_id text, number bigint, new_stamp bigint, now bigint, id text, queue text, task text, state duly_stored.state, place text, rank bigint, due bigint, label text, tenant text, notes bytea, body bytea, key text, expires bigint, value bytea) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
#variable_conflict use_variable
begin
    if key is not null then  -- finding it taken only by writing would cost a wait for the disk
        perform r.stamp from duly_stored.records r where r.key = key;
        if found then
            return null;
        end if;
    end if;
    due := duly_stored.instant(due, now);
    with receipt as (
        update duly_stored.receipts set sequence = number, seen = now(), refusals = null
where sender = sender_id and era = number >> 8 and sequence < number returning true
    ), tallied as (
        insert into duly_stored.tallies select 1, state, queue, task, array[id] from receipt
    )
    insert into duly_stored.jobs (rank, due, pos, stamp, state, id, place, queue, task, label, tenant, notes, body)
select rank, due, duly_stored.pos(state, rank, due), new_stamp, state, id, place, queue, task, label, tenant, notes, body from receipt;
    if not found then
        return null;
    end if;
    if key is not null then
        insert into duly_stored.records (stamp, expires, count, key, value)
values (new_stamp, duly_stored.instant(expires, now), 0, key, value);
    end if;
    perform f.stamp from duly_stored.finished f where f.id = id;
    if found then
        raise unique_violation;
    end if;
    return now;
exception when unique_violation or lock_not_available then
    return null;
end $$;
CREATE FUNCTION duly_stored.insert_alone_anywhere(sender_id text, number bigint, new_stamp bigint, now bigint, id text, queue text, task text, state duly_stored.state, place text, rank bigint, due bigint, label text, tenant text, notes bytea, body bytea, key text, expires bigint, value bytea) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET lock_timeout TO '2ms'
    AS $$
#variable_conflict use_variable
begin
    if key is not null then  -- finding it taken only by writing would cost a wait for the disk
        perform r.stamp from duly_stored.records r where r.key = key;
        if found then
            return null;
        end if;
    end if;
    due := duly_stored.instant(due, now);
    with receipt as (
        update duly_stored.receipts set sequence = number, seen = now(), refusals = null
where sender = sender_id and era = number >> 8 and sequence < number returning true
    ), tallied as (
        insert into duly_stored.tallies select 1, state, queue, task, array[id] from receipt
    )
    insert into duly_stored.jobs (rank, due, pos, stamp, state, id, place, queue, task, label, tenant, notes, body)
select rank, due, duly_stored.pos(state, rank, due), new_stamp, state, id, place, queue, task, label, tenant, notes, body from receipt;
    if not found then
        return null;
    end if;
    if key is not null then
        insert into duly_stored.records (stamp, expires, count, key, value)
values (new_stamp, duly_stored.instant(expires, now), 0, key, value);
    end if;
    perform f.stamp from duly_stored.finished f where f.id = id;
    if found then
        raise unique_violation;
    end if;
    return now;
exception when unique_violation or lock_not_available then
    return null;
end $$;
CREATE FUNCTION duly_stored.insert_jobs(groups text, lowest text, blob bytea, now bigint, new_stamp bigint, arrivals bigint[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    -- Even a job that is born finished passes through `jobs`, whose key decides a race for an id.
    insert into duly_stored.jobs (rank, due, pos, stamp, state, id, place, queue, task, label, tenant, notes, body)
select rank, due, duly_stored.pos(state, rank, due), new_stamp, state, id, place, queue, task, label, tenant, notes, body from duly_stored.inserts(groups, blob, now, arrivals);
    -- To ask whether the task is rare costs more than a few ids do.
    insert into duly_stored.tallies
    select jobs, state, queue, task, case when jobs <= 50 or jobs <= 2000 and duly_stored.is_rare(task) then
        array(select split_part(unnest(string_to_array(lines, E'\n')), E'\t', 3))
    end
    from (
        -- Each place has its own group, and jobs under a limit by key may each have their own place.
        select sum(jobs) as jobs, state, queue, task, string_agg(lines, E'\n') as lines from duly_stored.groups(groups)
        group by state, queue, task
    ) g;
    -- After the insert, to see a job that finished meanwhile. New ids are usually past every finished one.
    perform from duly_stored.finished where id >= lowest limit 1;
    if found or lowest is null then
        if exists (select from duly_stored.finished where id = any(array(select id from duly_stored.inserts(groups)))) then
            raise sqlstate 'DU001';
        end if;
        with born as (
            delete from duly_stored.jobs where id = any(array(select id from duly_stored.inserts(groups) where state >= 'done'))
            returning *
        )
        insert into duly_stored.finished table born;
    end if;
    return true;
end $$;
CREATE FUNCTION duly_stored.insert_within(new_stamp bigint, clock bigint, id text, queue text, task text, state_name text, place text, rank bigint, due bigint, label text, tenant text, notes bytea, body bytea, key text, expires bigint, value bytea, wake text) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    AS $$
#variable_conflict use_variable
declare
    now bigint := coalesce(clock, (date_part('epoch', clock_timestamp()) * 1000000)::bigint);
    state duly_stored.state := state_name;
begin
    due := duly_stored.instant(due, now);
    if key is not null then
        insert into duly_stored.records (stamp, expires, count, key, value)
values (new_stamp, duly_stored.instant(expires, now), 0, key, value) on conflict do nothing;
        if not found then
            return null;
        end if;
    end if;
    insert into duly_stored.jobs (rank, due, pos, stamp, state, id, place, queue, task, label, tenant, notes, body)
select rank, due, duly_stored.pos(state, rank, due), new_stamp, state, id, place, queue, task, label, tenant, notes, body where not exists (select from duly_stored.finished f where f.id = id) on conflict do nothing;
    if found then
        insert into duly_stored.tallies select 1, state, queue, task, array[id]
        where not exists (select from duly_stored.finished f where f.id = id);
        if found then
            return case when duly_stored.announce_anywhere(wake, null) then now end;
        end if;
        delete from duly_stored.jobs j where j.id = id;  -- a job with this id finished while the insert waited for it
    end if;
    delete from duly_stored.records r where r.key = key;
    return null;
end $$;
CREATE FUNCTION duly_stored.inserts(groups text, blob bytea DEFAULT NULL::bytea, now bigint DEFAULT 0, arrivals bigint[] DEFAULT NULL::bigint[]) RETURNS TABLE(change integer, write integer, id text, queue text, task text, state duly_stored.state, place text, rank bigint, due bigint, label text, tenant text, notes bytea, body bytea)
    LANGUAGE sql STABLE
    AS $$
    select c[1]::integer, c[2]::integer, c[3], queue, task, state, place,
        duly_stored.rank(c[4], arrivals), duly_stored.instant(c[5]::bigint, now), c[9], c[10],
        substr(blob, c[6]::integer, c[7]::integer), substr(blob, c[6]::integer + c[7]::integer, c[8]::integer)
    from (
        select queue, task, state, place, string_to_array(unnest(string_to_array(lines, E'\n')), E'\t') as c
        from (select * from duly_stored.groups(groups) offset 0) g
    ) split
    offset 0
$$;
CREATE FUNCTION duly_stored.instant(moment bigint, now bigint) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$
    select case when moment > 0 then moment else now - moment end
$$;
CREATE FUNCTION duly_stored.is_rare(name text) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
declare
    folded bigint := duly_stored.jobs_of_task(name);
begin
    if folded > 2000 then
        return false;
    end if;
    return folded + coalesce(sum(jobs), 0) <= 2000 from duly_stored.tallies where task = name;
end $$;
CREATE TABLE duly_stored.finished (
    rank bigint NOT NULL,
    due bigint NOT NULL,
    pos bigint NOT NULL,
    stamp bigint NOT NULL,
    state duly_stored.state NOT NULL,
    seat integer,
    watched boolean DEFAULT false NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    place text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    label text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    notes bytea NOT NULL,
    body bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.05', autovacuum_vacuum_cost_limit='2000');
CREATE TABLE duly_stored.jobs (
    rank bigint NOT NULL,
    due bigint NOT NULL,
    pos bigint NOT NULL,
    stamp bigint NOT NULL,
    state duly_stored.state NOT NULL,
    seat integer,
    watched boolean DEFAULT false NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    place text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    label text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    notes bytea NOT NULL,
    body bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='10000', vacuum_index_cleanup='on', autovacuum_vacuum_cost_delay='0');
CREATE VIEW duly_stored.all_jobs AS
 SELECT jobs.rank,
    jobs.due,
    jobs.pos,
    jobs.stamp,
    jobs.state,
    jobs.seat,
    jobs.watched,
    jobs.id,
    jobs.place,
    jobs.queue,
    jobs.task,
    jobs.label,
    jobs.tenant,
    jobs.notes,
    jobs.body
   FROM duly_stored.jobs
UNION ALL
 SELECT finished.rank,
    finished.due,
    finished.pos,
    finished.stamp,
    finished.state,
    finished.seat,
    finished.watched,
    finished.id,
    finished.place,
    finished.queue,
    finished.task,
    finished.label,
    finished.tenant,
    finished.notes,
    finished.body
   FROM duly_stored.finished;
CREATE FUNCTION duly_stored.job_read(j duly_stored.all_jobs, with_notes boolean, with_body boolean, part integer) RETURNS SETOF duly_stored.reply
    LANGUAGE sql STABLE
    AS $$
    select j.id, j.queue, j.task, j.state::text, j.place, j.rank, j.due, j.stamp, j.label, j.tenant,
        case when with_notes then j.notes else '' end, case when with_body then j.body end,
        part, null::integer, null::integer
$$;
CREATE FUNCTION duly_stored.job_reply(j duly_stored.all_jobs, with_body boolean, part integer) RETURNS SETOF duly_stored.reply
    LANGUAGE sql STABLE
    AS $$
    select j.id, j.queue, j.task, j.state::text, j.place, j.rank, j.due, j.stamp, j.label, j.tenant, j.notes,
        case when with_body then j.body end, part, null::integer, null::integer
$$;
CREATE FUNCTION duly_stored.jobs_of_task(name text) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return coalesce(sum(jobs), 0) from duly_stored.counts where queue = '' and task_digest = sha256(convert_to(name, 'UTF8'));
end $$;
CREATE FUNCTION duly_stored.lanes(lines text) RETURNS TABLE(state duly_stored.state, place text, unless text, floor bigint)
    LANGUAGE sql STABLE
    AS $$
    select c[1]::duly_stored.state, c[2], c[3], coalesce(nullif(c[4], '')::bigint, -9223372036854775808) from duly_stored.cells(lines)
$$;
CREATE FUNCTION duly_stored.locked_names(names text[], of_jobs boolean) RETURNS SETOF text
    LANGUAGE plpgsql
    AS $$
declare
    name text;
    waits integer := 0;
begin
    perform set_config('lock_timeout', '1', true);
    for name in select n from unnest(names) n order by random() loop
        if waits = 200 then
            return next name;
            continue;
        end if;
        begin
            if of_jobs then
                insert into duly_stored.jobs values (0, 0, 0, 0, 'held', null, false, name, '', '', '', '', '', '', '')
                on conflict do nothing;
            else
                insert into duly_stored.records values (0, 0, 0, name, '')
                on conflict (key) do update set stamp = 0 where false;
            end if;
            raise sqlstate 'DU001';  -- undoes the test
        exception
            when sqlstate 'DU001' then null;
            when lock_not_available then
                waits := waits + 1;
                return next name;
        end;
    end loop;
end $$;
CREATE FUNCTION duly_stored.move_jobs(groups text, blob bytea, now bigint, new_stamp bigint, arrivals bigint[], announce_all boolean) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
declare
    unmoved bigint;
    moved bigint;
    going_on text;
    ending text;
    past text;
    ended text[];
begin
    with g as (
        select jobs, was, state, queue, task, whole from duly_stored.groups(groups) g
    ), sums as (
        select sum(jobs) as jobs, was, state, queue, task from g group by was, state, queue, task
    ), tallied as (
        insert into duly_stored.tallies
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
        update duly_stored.jobs j set
            rank = m.rank, due = m.due, pos = duly_stored.pos(m.state, m.rank, m.due), stamp = new_stamp, state = m.state,
            seat = null, place = m.place, notes = m.notes, body = coalesce(m.body, j.body)
        from duly_stored.moves(going_on, blob, now, arrivals) m where j.id between m.id and m.id and j.stamp = m.expect;
        get diagnostics moved = row_count;
        unmoved := unmoved - moved;
    end if;
    if ending is not null then
        with gone as (
            delete from duly_stored.jobs j using duly_stored.moves(ending, blob, now, arrivals) m
            where j.id between m.id and m.id and j.stamp = m.expect
            returning m.rank, m.due, m.state, j.id, m.place, j.queue, j.task, j.label, j.tenant, m.notes, coalesce(m.body, j.body) as body, j.watched
        ), kept as (
            insert into duly_stored.finished (rank, due, pos, stamp, state, id, place, queue, task, label, tenant, notes, body)
select rank, due, due, new_stamp, state, id, place, queue, task, label, tenant, notes, body from gone where state is not null
        )
        select unmoved - count(*), array_agg(id) filter (where watched or announce_all) into unmoved, ended from gone;
    end if;
    if past is not null then
        with gone as (
            delete from duly_stored.finished j using duly_stored.moves(past, blob, now, arrivals) m
            where j.id between m.id and m.id and j.stamp = m.expect
            returning m.rank, m.due, m.state, j.id, m.place, j.queue, j.task, j.label, j.tenant, m.notes, coalesce(m.body, j.body) as body
        ), revived as (
            insert into duly_stored.jobs (rank, due, pos, stamp, state, id, place, queue, task, label, tenant, notes, body)
select rank, due, duly_stored.pos(state, rank, due), new_stamp, state, id, place, queue, task, label, tenant, notes, body from gone where state < 'done'
        ), kept as (
            insert into duly_stored.finished (rank, due, pos, stamp, state, id, place, queue, task, label, tenant, notes, body)
select rank, due, due, new_stamp, state, id, place, queue, task, label, tenant, notes, body from gone where state >= 'done'
        )
        select unmoved - count(*) into unmoved from gone;
    end if;
    if unmoved > 0 then
        raise sqlstate 'DU001';
    end if;
    return ended;
end $$;
CREATE FUNCTION duly_stored.moves(groups text, blob bytea DEFAULT NULL::bytea, now bigint DEFAULT 0, arrivals bigint[] DEFAULT NULL::bigint[]) RETURNS TABLE(change integer, write integer, id text, expect bigint, was duly_stored.state, state duly_stored.state, place text, rank bigint, due bigint, notes bytea, body bytea)
    LANGUAGE sql STABLE
    AS $$
    select c[1]::integer, c[2]::integer, c[3], c[4]::bigint, was, state, place,
        duly_stored.rank(c[5], arrivals), duly_stored.instant(c[6]::bigint, now), substr(blob, c[7]::integer, c[8]::integer),
        case when c[9] <> '' then substr(blob, c[7]::integer + c[8]::integer, c[9]::integer) end
    from (
        select was, state, place, string_to_array(unnest(string_to_array(lines, E'\n')), E'\t') as c
        from (select * from duly_stored.groups(groups) offset 0) g
    ) split
    offset 0
$$;
CREATE FUNCTION duly_stored.next_keeper(kinds text[], now bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
begin
    return (
        select min(least(
            free.due,
            (
                select min(greatest(due, held_until)) from duly_stored.keepers
                where kind = k and due < coalesce(free.due, 9007199254740991)
            ),
            (select now from duly_stored.bells where kind = k limit 1)
        ))
        from unnest(kinds) k left join lateral (
            select due from duly_stored.keepers where kind = k and held_until <= now order by due limit 1
        ) free on true
    );
end $$;
CREATE FUNCTION duly_stored.places(wanted duly_stored.state, start text, stop text) RETURNS TABLE(place text)
    LANGUAGE sql STABLE
    AS $$
    with recursive walk (place) as (
        (select place from duly_stored.all_jobs where state = wanted and place >= start and place < stop order by place limit 1)
        union all
        select next.place from walk, lateral (
            select place from duly_stored.all_jobs where state = wanted and place > walk.place and place < stop
            order by place limit 1
        ) next
    )
    table walk
$$;
CREATE FUNCTION duly_stored.pos(state duly_stored.state, rank bigint, due bigint) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$
    select case when state in ('ready', 'running', 'held') then rank else due end
$$;
CREATE FUNCTION duly_stored.post_messages(lines text, blob bytea, now bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    with p as (
        select * from duly_stored.posts(lines, blob, now)
    ), posted as (
        insert into duly_stored.messages (due, key, body) select due, key, body from p
    )
    insert into duly_stored.bells select distinct kind, key from p;
    return true;
end $$;
CREATE FUNCTION duly_stored.posts(lines text, blob bytea, now bigint) RETURNS TABLE(kind text, key text, due bigint, body bytea)
    LANGUAGE sql STABLE
    AS $$
    select c[2], c[3], duly_stored.instant(c[4]::bigint, now), substr(blob, c[5]::integer, c[6]::integer) from duly_stored.cells(lines)
$$;
CREATE FUNCTION duly_stored.promote(summary duly_stored.reply, now bigint, new_stamp bigint) RETURNS duly_stored.reply
    LANGUAGE plpgsql
    AS $$
declare
    earliest bigint;
begin
    select pos into earliest from duly_stored.jobs where state = 'scheduled' and place = '' order by pos limit 1;
    if earliest <= now then
        with promoted as (
            update duly_stored.jobs set state = 'ready', place = queue, pos = rank, stamp = new_stamp
            where ctid = any(array(
                select ctid from duly_stored.jobs where state = 'scheduled' and place = '' and pos between earliest and now
                order by pos, id collate "POSIX" limit 1000 for update skip locked
            ))
            returning queue, task
        ), tallied as (
            insert into duly_stored.tallies
            select sign * jobs, state, queue, task
            from (select count(*) as jobs, queue, task from promoted group by queue, task) groups,
                (values (-1, 'scheduled'::duly_stored.state), (1, 'ready')) side (sign, state)
        )
        select string_agg(distinct queue, E'\t') into summary.queue from promoted;
        select pos into earliest from duly_stored.jobs where state = 'scheduled' and place = '' and pos >= earliest
        order by pos limit 1;
    end if;
    summary.due := earliest;
    return summary;
end $$;
CREATE FUNCTION duly_stored.prune(most integer, now bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_sort TO 'off'
    SET enable_hashagg TO 'on'
    AS $$
declare
    jobs_pruned bigint;
    records_pruned bigint;
begin
    with pruned as (
        delete from duly_stored.finished where ctid = any(array(
            select old.ctid
            from (
                    select state, place from duly_stored.prunable where due <= now
                    union all
                    select distinct state, queue from duly_stored.tallies t
                    where state >= 'done' and jobs > 0 and (
                        select true from duly_stored.prunable where state = t.state and place = t.queue and due <= now
                    ) is null
                ) p,
                lateral (
                    select ctid from duly_stored.finished where state = p.state and place = p.place and pos <= now
                    order by pos limit most for update skip locked
                ) old
            limit most
        ))
        returning state, queue, task
    ), tallied as (
        insert into duly_stored.tallies select -count(*), state, queue, task from pruned group by state, queue, task
    )
    select count(*) into jobs_pruned from pruned;
    delete from duly_stored.records where ctid = any(array(
        select ctid from duly_stored.records where expires <= now and expires < 9007199254740991
        order by expires limit most for update skip locked
    ));
    get diagnostics records_pruned = row_count;
    return jobs_pruned + records_pruned;
end $$;
CREATE FUNCTION duly_stored.rank(cell text, arrivals bigint[]) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$
    select case when ascii(cell) = 35 then arrivals[substr(cell, 2)::integer] else cell::bigint end
$$;
CREATE FUNCTION duly_stored.read(reads jsonb, now bigint, budget bigint) RETURNS SETOF duly_stored.reply
    LANGUAGE sql STABLE
    AS $$
    with sized as materialized (
        select r.*, coalesce(sum(
            coalesce(octet_length(notes), 0) + coalesce(octet_length(body), 0)
                + case when id is null and task is not null then 64 else 0 end  -- a count
        ) over earlier, 0) < budget as fits
        from duly_stored.read_all(reads, now) with ordinality r
        window earlier as (order by part, ordinality rows between unbounded preceding and 1 preceding)
    )
    select id, queue, task, state, place, rank, due, stamp, label, tenant, notes, body, part, change, write
    from sized where fits
    union all (
        select null, null, null, null, null, part, null, null, null, null, null, null, -11, null, null
        from sized where not fits limit 1
    )
$$;
CREATE FUNCTION duly_stored.read_all(reads jsonb, now bigint) RETURNS SETOF duly_stored.reply
    LANGUAGE plpgsql STABLE
    SET enable_sort TO 'off'
    SET enable_hashagg TO 'on'
    AS $$
begin
    if reads ? 'by_id' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'by_id') q (part integer, ids text[], bodies boolean, notes boolean),
            lateral (select * from duly_stored.all_jobs where id = any(q.ids) offset 0) j,
            duly_stored.job_read(j, q.notes, q.bodies, q.part) r;
    end if;
    if reads ? 'in_lane' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'in_lane') q (
                part integer, state duly_stored.state, place text, most bigint, pos bigint, id text, bodies boolean, notes boolean
            ),
            lateral (
                (
                    select * from duly_stored.jobs
                    where q.state < 'done' and state = q.state and place = q.place
                        and (pos, id collate "POSIX") > (q.pos, q.id)
                    order by pos, id collate "POSIX" limit q.most
                ) union all (
                    select * from duly_stored.finished
                    where q.state >= 'done' and state = q.state and place = q.place
                        and (pos, id collate "POSIX") > (q.pos, q.id)
                    order by pos, id collate "POSIX" limit q.most
                )
            ) j,
            duly_stored.job_read(j, q.notes, q.bodies, q.part) r;
    end if;
    if reads ? 'places' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'places')
                q (part integer, state duly_stored.state, start text, stop text, most bigint),
            lateral (select place from duly_stored.places(q.state, q.start, q.stop) limit q.most) p,
            duly_stored.record_reply(p.place, null, null, null, null, q.part) r;
    end if;
    if reads ? 'by_key' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'by_key') q (part integer, keys text[], "values" boolean),
            lateral (select * from duly_stored.records where key = any(q.keys) and expires > now offset 0) k,
            duly_stored.record_reply(k.key, k.stamp, k.expires, k.count, case when q."values" then k.value else '' end, q.part) r;
    end if;
    if reads ? 'by_prefix' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'by_prefix') q (part integer, start text, stop text, most bigint),
            lateral (
                select * from duly_stored.records where key >= q.start and key < q.stop and expires > now
                order by key limit q.most
            ) k,
            duly_stored.record_reply(k.key, k.stamp, k.expires, k.count, k.value, q.part) r;
    end if;
    if reads ? 'by_prefix_back' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'by_prefix_back')
                q (part integer, start text, stop text, most bigint),
            lateral (
                select * from duly_stored.records where key >= q.start and key < q.stop and expires > now
                order by key desc limit q.most
            ) k,
            duly_stored.record_reply(k.key, k.stamp, k.expires, k.count, k.value, q.part) r;
    end if;
    if reads ? 'search' then
        return query
        select j.id, null, null, j.state::text, j.place, j.pos, j.size::bigint, null::bigint, null, null,
            null::bytea, null::bytea, q.part, j.fits::integer, j.is_last::integer
        from jsonb_to_recordset(reads -> 'search') q (
                part integer, walk text, state duly_stored.state, place text, position bigint, id text, most bigint,
                budget bigint, queue text, task text, label text, tenant text
            ),
            lateral (
                select * from (
                    select id, state, place, pos, octet_length(notes) as size,
                        row_number() over (rows unbounded preceding) = q.budget as is_last,
                        (q.state is null or state = q.state) and q.queue in ('', queue) and q.task in ('', task)
                            and q.label in ('', label) and q.tenant in ('', tenant) as fits
                    from duly_stored.walk(q.walk, q.state, q.place, q.position, q.id, q.budget)
                ) seen
                where fits or is_last limit q.most
            ) j;
    end if;
    if reads ? 'scan' then
        -- One row for each scan. The columns `queue`, `task`, `state` and `rank` describe the job at which it stopped.
        return query
        select s.ids, s.last_id, s.last_place, s.last_state, s.places, s.last_pos, null::bigint, null::bigint, s.labels,
            null, s.figures, s.data, q.part, null::integer, null::integer
        from jsonb_to_recordset(reads -> 'scan') q (
                part integer, walk text, state duly_stored.state, place text, position bigint, id text, most_bytes bigint,
                budget bigint, queue text, task text, label text, tenant text
            ),
            lateral (
                select string_agg(id, E'\t') filter (where fits) as ids,
                    string_agg(place, E'\t') filter (where fits) as places,
                    string_agg(label, E'\t') filter (where fits) as labels,
                    string_agg(int8send(pos) || int8send((octet_length(notes)::bigint << 32) + octet_length(body)), '')
                        filter (where fits) as figures,
                    string_agg(notes || body, '') filter (where fits) as data,
                    min(id) filter (where is_last) as last_id, min(place) filter (where is_last) as last_place,
                    min(state::text) filter (where is_last) as last_state, min(pos) filter (where is_last) as last_pos
                from (
                    select *, number = q.budget or bytes >= q.most_bytes as is_last from (
                        select *, count(*) over so_far as number, sum(size) over so_far as bytes from (
                            select id, state, place, pos, label, notes, body,
                                octet_length(notes) + octet_length(body) as size,
                                state = q.state and q.queue in ('', queue) and q.task in ('', task)
                                    and q.label in ('', label) and q.tenant in ('', tenant) as fits
                            from duly_stored.walk(q.walk, q.state, q.place, q.position, q.id, q.budget)
                        ) seen
                        window so_far as (rows unbounded preceding)
                    ) summed
                    where bytes - size < q.most_bytes
                ) taken
            ) s;
    end if;
    if reads ? 'sizes' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'sizes') q (part integer, lines text[], most bigint),
            unnest(q.lines) line,
            lateral (
                select count(*) as jobs from (select from duly_stored.jobs where state = 'held' and place = line limit q.most) j
            ) counted,
            duly_stored.record_reply(null, null, null, counted.jobs, null, q.part) r;
    end if;
    if reads ? 'messages' then
        -- A keeper has no row until its bell has been answered.
        return query
        select m.key,
            coalesce(
                (select kind from duly_stored.keepers where key = m.key),
                (select jsonb_object_agg(key, kind) from duly_stored.bells) ->> m.key
            ),
            null, null, null, m.id, m.due, null::bigint, null, null, null::bytea, m.body,
            q.part, null::integer, null::integer
        from jsonb_to_recordset(reads -> 'messages') q (part integer, key text, due bigint, id bigint, most bigint),
            lateral (
                select * from duly_stored.messages where (key, due, id + 0) > (q.key, q.due, q.id)
                order by key, due, id + 0 limit q.most
            ) m;
    end if;
    if reads ? 'claimed' then
        return query
        select k.key, k.kind, null, null, null, null::bigint, null::bigint, null::bigint, null, null,
            null::bytea, null::bytea, q.part, null::integer, null::integer
        from jsonb_to_recordset(reads -> 'claimed') q (part integer, holder text),
            lateral (select key, kind from duly_stored.keepers where held_until > 0 and held_by = q.holder offset 0) k;
    end if;
    if reads ? 'counts' then
        return query
        select null, t.queue, t.task, t.state::text, null, t.jobs, null::bigint, null::bigint, null, null,
            null::bytea, null::bytea, q.part, null::integer, null::integer
        from jsonb_to_recordset(reads -> 'counts') q (part integer, queues text[], after text[]), lateral (
            select queue, task, state, sum(jobs)::bigint as jobs from (
                select queue, task, state, jobs from duly_stored.counts where q.queues is null and queue > ''
                union all
                select queue, task, state, jobs from duly_stored.counts where queue = any(q.queues)
                union all
                select queue, task, state, jobs from duly_stored.tallies
                where q.queues is null or queue in (select unnest(q.queues))
                union all
                select '', task, state, jobs from duly_stored.tallies where '' = any(q.queues)
            ) parts
            group by queue, task, state
        ) t
        where t.jobs <> 0 and (t.queue, t.task, t.state::text collate "C") > (q.after[1], q.after[2], q.after[3])
        order by t.queue, t.task, t.state::text collate "C";
    end if;
end $$;
CREATE FUNCTION duly_stored.record_reply(key text, stamp bigint, expires bigint, count bigint, value bytea, part integer) RETURNS SETOF duly_stored.reply
    LANGUAGE sql IMMUTABLE
    AS $$
    select key, null, null, null, null, count, expires, stamp, null, null, value, null::bytea,
        part, null::integer, null::integer
$$;
CREATE FUNCTION duly_stored.refusals_within(refusals duly_stored.reply[], budget bigint) RETURNS SETOF duly_stored.reply
    LANGUAGE sql STABLE
    AS $$
    select id, queue, task, state, place, rank, due, stamp, label, tenant, case when fits then notes end, body,
        case when fits then part else -6 end, change, write
    from (
        select *, coalesce(sum(octet_length(notes)) over earlier < budget, true) as fits from unnest(refusals)
        window earlier as (rows between unbounded preceding and 1 preceding)
    ) r
$$;
CREATE FUNCTION duly_stored.reschedule(keys text[], release boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    with next as materialized (
        select k as key, (select due from duly_stored.messages where key = k order by due limit 1) as due from unnest(keys) k
    ), idle as (
        delete from duly_stored.keepers k using next where k.key between next.key and next.key and next.due is null
    )
    update duly_stored.keepers k set due = next.due, held_until = case when release then 0 else k.held_until end
    from next where k.key between next.key and next.key and next.due is not null and (release or k.due <> next.due);
    return true;
end $$;
CREATE FUNCTION duly_stored.tidy() RETURNS boolean
    LANGUAGE plpgsql
    SET enable_hashagg TO 'on'
    AS $$
declare
    began bigint := extract(epoch from clock_timestamp()) * 1000000;
    ended bigint;
    needed bigint;  -- microseconds
begin
    -- The upper bound is for a clock that has been set back.
    if (select last_value from duly_stored.next_tidy) between began and began + 600000000 then
        return false;
    end if;
    perform duly_stored.end_stranded_sessions();  -- one of them may have the lock
    if not pg_try_advisory_xact_lock(hashtextextended('duly_stored tidy', 0)) then
        return false;
    end if;
    needed := 100 * greatest(0, duly_stored.fold_tallies() - 1000);
    delete from duly_stored.receipts where ctid = any(array(
        select ctid from duly_stored.receipts where seen < now() - interval '2 hours' for update skip locked
    ));
    perform duly_stored.answer_bells(array(select distinct kind from duly_stored.bells));
    ended := extract(epoch from clock_timestamp()) * 1000000;
    perform setval('duly_stored.next_tidy', ended + 50 * greatest(0, ended - began - needed));
    return true;
end $$;
CREATE FUNCTION duly_stored.walk(walk text, wanted duly_stored.state, spot text, past bigint, past_id text, most bigint) RETURNS SETOF duly_stored.all_jobs
    LANGUAGE sql STABLE
    AS $$
    (
        select * from duly_stored.all_jobs
        where walk = 'lane' and state = wanted and place = spot and (pos, id collate "POSIX") > (past, past_id)
        order by pos, id collate "POSIX" limit most
    ) union all (
        select * from duly_stored.all_jobs
        where walk = 'lane_back' and state = wanted and place = spot and (pos, id collate "POSIX") < (past, past_id)
        order by pos desc, id collate "POSIX" desc limit most
    ) union all (
        select * from duly_stored.all_jobs
        where walk = 'state' and state = wanted and (place, pos, id collate "POSIX") > (spot, past, past_id)
        order by place, pos, id collate "POSIX" limit most
    ) union all (
        select * from duly_stored.all_jobs where walk = 'label' and label = spot and label <> '' and id collate "POSIX" > past_id
        order by id collate "POSIX" limit most
    ) union all (
        select * from duly_stored.all_jobs
        where walk = 'tenant' and tenant = spot and tenant <> '' and id collate "POSIX" > past_id
        order by id collate "POSIX" limit most
    ) union all (
        select j.*
        from (select id from duly_stored.rare_jobs where task = spot union select unnest(ids) from duly_stored.tallies where task = spot) r,
            lateral (select * from duly_stored.all_jobs where id = r.id limit 1) j
        where walk = 'task' limit most
    )
$$;
CREATE FUNCTION duly_stored.watch(ids text[], patience text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    deadline timestamptz := clock_timestamp() + patience::interval;
begin
    loop
        update duly_stored.jobs set watched = true
        where ctid = any(array(select ctid from duly_stored.jobs where id = any(ids) and not watched for update skip locked));
        ids := array(select id from duly_stored.jobs where id = any(ids) and not watched);
        exit when cardinality(ids) = 0 or clock_timestamp() > deadline;
        perform pg_sleep(0.001);
    end loop;
    return true;
end $$;
CREATE FUNCTION duly_stored.without(lines text, refusals duly_stored.reply[]) RETURNS text
    LANGUAGE plpgsql STABLE STRICT
    AS $$
begin
    return (
        select string_agg(line, E'\n') from string_to_table(lines, E'\n') line
        where split_part(line, E'\t', 1)::integer not in (select change from unnest(refusals))
    );
end $$;
CREATE SEQUENCE duly_stored.arrivals
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE duly_stored.bells (
    kind text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='2000', vacuum_index_cleanup='on');
ALTER TABLE ONLY duly_stored.bells REPLICA IDENTITY FULL;
CREATE TABLE duly_stored.counts (
    jobs bigint NOT NULL,
    state duly_stored.state NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    task_digest bytea NOT NULL
)
WITH (fillfactor='70', autovacuum_vacuum_scale_factor='0.05');
CREATE TABLE duly_stored.keepers (
    due bigint NOT NULL,
    held_until bigint NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    held_by text
)
WITH (fillfactor='70', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='2000');
CREATE TABLE duly_stored.messages (
    id bigint NOT NULL,
    due bigint NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    body bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='2000', vacuum_index_cleanup='on', autovacuum_vacuum_cost_delay='0');
ALTER TABLE ONLY duly_stored.messages ALTER COLUMN body SET STORAGE EXTERNAL;
ALTER TABLE duly_stored.messages ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME duly_stored.messages_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE duly_stored.migrations (
    number integer NOT NULL,
    applied timestamp with time zone DEFAULT now() NOT NULL
);
CREATE SEQUENCE duly_stored.next_tidy
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE duly_stored.prunable (
    due bigint NOT NULL,
    state duly_stored.state NOT NULL,
    place text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.05');
CREATE TABLE duly_stored.rare_jobs (
    task text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE duly_stored.records (
    stamp bigint NOT NULL,
    expires bigint NOT NULL,
    count bigint NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    value bytea NOT NULL
)
WITH (fillfactor='80', autovacuum_vacuum_scale_factor='0.05', autovacuum_vacuum_cost_limit='2000');
ALTER TABLE ONLY duly_stored.records ALTER COLUMN value SET STORAGE EXTERNAL;
CREATE TABLE duly_stored.tallies (
    jobs bigint NOT NULL,
    state duly_stored.state NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    task text NOT NULL COLLATE pg_catalog."C",
    ids text[] COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='2000');
ALTER TABLE ONLY duly_stored.tallies REPLICA IDENTITY FULL;
COPY duly_stored.bells (kind, key) FROM stdin;
audit	~audit:head
audit	~audit:head
workflow flow 1	workflow:6dba8a1466ddfd7b7b91985a
audit	~audit:head
audit	~audit:head
audit	~audit:head
audit	~audit:head
unique	unique 1abbb5cbdfdb92c069ec469b5e82c623
audit	~audit:head
audit	~audit:head
forerunners	forerunners:3
audit	~audit:head
unique	unique 1abbb5cbdfdb92c069ec469b5e82c623
signal	signal:84f4aa95719d6187e707651f53e557cf
group	group tally:6dba8a164f2452c5380e3e53
\.
COPY duly_stored.counts (jobs, state, queue, task, task_digest) FROM stdin;
3	held	default	plain	\\xa116c9ed46d6207734a43317d30fd88f52ac8634c37d904bbf4e41d865f90475
5	held	stopped	fused	\\xe5a24816c17e8d4854aef2bab3edfc2d2d54a5cf01694eb9b488d5c2b3e6784f
7	held	default	ordered	\\x7fdbf2f7e97fe77abfa3b1191e40719930e715779c65caa3453f7c349ac525b7
1	ready	default	unique	\\xc2720445a45267813688ff73fa188aa060c1b661aefaf1650d42f690697b5ab3
1	scheduled	default	ask	\\x2f2fc7f2e9ce13b09b84f63d54d0b4a59f4dbd46aea41da67023817e2d0c5e59
1	ready	stopped	urgent	\\xf9d37c23fcc0f03c15a86aba71dce01dd0baa7a1568180e60c2347a5863151bc
1	scheduled	default	plain	\\xa116c9ed46d6207734a43317d30fd88f52ac8634c37d904bbf4e41d865f90475
1	done	default	double	\\x2ce06a9e7f8c3e6bf85a6067d0b220fb0ad03de983053942a90c43e73ec76f89
2	ready	default	flow	\\x3b21278178ed3463f3bde3a35f088caf6d99ff1b2f647d9a0c2b8de599ec3dc6
1	done	default	ask	\\x2f2fc7f2e9ce13b09b84f63d54d0b4a59f4dbd46aea41da67023817e2d0c5e59
1	held	default	ask	\\x2f2fc7f2e9ce13b09b84f63d54d0b4a59f4dbd46aea41da67023817e2d0c5e59
1	running	default	plain	\\xa116c9ed46d6207734a43317d30fd88f52ac8634c37d904bbf4e41d865f90475
1	scheduled	default	double	\\x2ce06a9e7f8c3e6bf85a6067d0b220fb0ad03de983053942a90c43e73ec76f89
3	held	default	rated	\\x1ee2fda849e9741c380e9e61346ddc85f0299b9a875f712924adc0bdd04e6914
3	held	single	single	\\x947f187506f7629c81c81879a2cb2256455038e4ac770091d897fa0a8b945e3b
1	ready	default	broken	\\xf526795c95399cea27c055c842c3d6ab018ed0fa4f66f701c28ab22dec28237b
3	ready	default	guarded	\\xe7da2135b6d3a82d5242bbb5d7b8534e5841356c6973e1d479ce41e41dd6215b
1	held	default	branches	\\xdce1905351040e792f97d8bba6273802f9053551866071596763170bc5331e12
1	done	default	unique	\\xc2720445a45267813688ff73fa188aa060c1b661aefaf1650d42f690697b5ab3
2	scheduled	default	unique	\\xc2720445a45267813688ff73fa188aa060c1b661aefaf1650d42f690697b5ab3
3	held		rated	\\x1ee2fda849e9741c380e9e61346ddc85f0299b9a875f712924adc0bdd04e6914
1	ready		unique	\\xc2720445a45267813688ff73fa188aa060c1b661aefaf1650d42f690697b5ab3
1	ready		broken	\\xf526795c95399cea27c055c842c3d6ab018ed0fa4f66f701c28ab22dec28237b
1	done		unique	\\xc2720445a45267813688ff73fa188aa060c1b661aefaf1650d42f690697b5ab3
3	held		plain	\\xa116c9ed46d6207734a43317d30fd88f52ac8634c37d904bbf4e41d865f90475
1	held		branches	\\xdce1905351040e792f97d8bba6273802f9053551866071596763170bc5331e12
7	held		ordered	\\x7fdbf2f7e97fe77abfa3b1191e40719930e715779c65caa3453f7c349ac525b7
3	ready		guarded	\\xe7da2135b6d3a82d5242bbb5d7b8534e5841356c6973e1d479ce41e41dd6215b
1	scheduled		ask	\\x2f2fc7f2e9ce13b09b84f63d54d0b4a59f4dbd46aea41da67023817e2d0c5e59
1	ready		urgent	\\xf9d37c23fcc0f03c15a86aba71dce01dd0baa7a1568180e60c2347a5863151bc
5	held		fused	\\xe5a24816c17e8d4854aef2bab3edfc2d2d54a5cf01694eb9b488d5c2b3e6784f
1	scheduled		plain	\\xa116c9ed46d6207734a43317d30fd88f52ac8634c37d904bbf4e41d865f90475
1	scheduled		double	\\x2ce06a9e7f8c3e6bf85a6067d0b220fb0ad03de983053942a90c43e73ec76f89
1	done		ask	\\x2f2fc7f2e9ce13b09b84f63d54d0b4a59f4dbd46aea41da67023817e2d0c5e59
1	done		double	\\x2ce06a9e7f8c3e6bf85a6067d0b220fb0ad03de983053942a90c43e73ec76f89
3	held		single	\\x947f187506f7629c81c81879a2cb2256455038e4ac770091d897fa0a8b945e3b
2	scheduled		unique	\\xc2720445a45267813688ff73fa188aa060c1b661aefaf1650d42f690697b5ab3
2	ready		flow	\\x3b21278178ed3463f3bde3a35f088caf6d99ff1b2f647d9a0c2b8de599ec3dc6
1	running		plain	\\xa116c9ed46d6207734a43317d30fd88f52ac8634c37d904bbf4e41d865f90475
1	held		ask	\\x2f2fc7f2e9ce13b09b84f63d54d0b4a59f4dbd46aea41da67023817e2d0c5e59
\.
COPY duly_stored.finished (rank, due, pos, stamp, state, seat, watched, id, place, queue, task, label, tenant, notes, body) FROM stdin;
1930367166000003	1930453566000000	1930453566000000	205379345662567291	done	\N	f	6dba8a1372b83acb7fde4f33	default	default	ask	ask 1		\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136363030303030302c2266696e6973686564223a313933303336373136363030303030302c22726573756c74223a312c226665617475726573223a7b2267726f7570223a22366462613861313337326238316163623766646534663333222c226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e20636f73742070657220363073206e616d65642071756f7461205b616c6c5d5c222c66616c73652c36302e302c31302c5c225c222c66616c73652c315d5d222c5b5d5d2c2273747265616d223a747275657d7d	\\x7b22746f6b656e73223a317d
1	1930453566000000	1930453566000000	205379345662567319	done	\N	f	6dba8a1372b86acb7fde4f33	default	default	double	branches		\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136363030303030302c2266696e6973686564223a313933303336373136363030303030302c22726573756c74223a322c2272616e6b223a313933303336373136363030303030362c226665617475726573223a7b22706172656e74223a22366462613861313337326238326163623766646534663333227d7d	\\x7b226e756d62657273223a317d
1930367182000005	9007199254740991	9007199254740991	756348152941904637	done	\N	f	6dba8a1466dc5d7b7b91985a	default	default	unique	debounced x		\\x7b2266696e6973686564223a313933303336373136373030303030302c226d65726765645f696e746f223a22366462613861313436366463366437623762393139383561227d	\\x7b2276616c7565223a2278227d
11	9007199254740991	9007199254740991	1630610139616639613	done	\N	f	6dba8a1466dd8d7b7b91985a	stopped	stopped	fused	member a		\\x7b2266696e6973686564223a313933303336373136373030303030302c226d65726765645f696e746f223a22366462613861313436366465346437623762393139383561222c2272616e6b223a313933303336373136373030303032347d	\\x7b2275736572223a22616461222c226974656d73223a2261227d
12	9007199254740991	9007199254740991	1630610139616639613	done	\N	f	6dba8a1466dd9d7b7b91985a	stopped	stopped	fused	member b		\\x7b2266696e6973686564223a313933303336373136373030303030302c226d65726765645f696e746f223a22366462613861313436366465346437623762393139383561222c2272616e6b223a313933303336373136373030303032357d	\\x7b2275736572223a22616461222c226974656d73223a2262227d
13	9007199254740991	9007199254740991	1630610139616639613	done	\N	f	6dba8a1466ddad7b7b91985a	stopped	stopped	fused	member c		\\x7b2266696e6973686564223a313933303336373136373030303030302c226d65726765645f696e746f223a22366462613861313436366465346437623762393139383561222c2272616e6b223a313933303336373136373030303032367d	\\x7b2275736572223a22616461222c226974656d73223a2263227d
1930367167000000	1930453567000000	1930453567000000	1630610139616639615	done	\N	f	6dba8a1466dc0d7b7b91985a	default	default	plain	forgotten		\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c22726573756c74223a22444f4e45204245464f5245227d	\\x7b2276616c7565223a22646f6e65206265666f7265227d
1930367167000002	9000333528885783	9000333528885783	1630610139616639629	dead	\N	f	6dba8a1466dc2d7b7b91985a	default	default	broken	broken		\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c226661696c75726573223a5b7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a7b2274797065223a22436f6e6e656374696f6e4572726f72222c226d657373616765223a22222c2274726163656261636b223a2254726163656261636b20286d6f737420726563656e742063616c6c206c617374293a5c6e436f6e6e656374696f6e4572726f725c6e222c2270617468223a226275696c74696e732e436f6e6e656374696f6e4572726f72227d2c22776f726b6572223a22686f73742d32313232342d316438366562222c2273746172746564223a313933303336373136373030303030302c22656e646564223a313933303336373136373030303030307d5d2c22726561736f6e223a224641494c4544222c226772617665223a22363736636134643438663031643366633166663963313732643936613137227d	\\x7b2276616c7565223a2264656164227d
1930367167000000	1930453567000000	1930453567000000	1630610139616639631	done	\N	f	6dba8a1466dd1d7b7b91985a	default	default	plain		acme	\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c22726573756c74223a2254454e414e542041222c2272616e6b223a313933303336373136373030303031372c226665617475726573223a7b226761746573223a5b225b5b5c2274656e616e745c222c5c226c696e65206f662074656e616e74205c5c5c2261636d655c5c5c2220696e205b5c5c5c2264656661756c745c5c5c225d5c222c66616c73652c302c302c5c2274656e616e74735c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2274656e616e742061227d
1930367167000004	1930453567000000	1930453567000000	1630610139616639637	done	\N	f	6dba8a1466dc4d7b7b91985a	default	default	unique	lasting		\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c22726573756c74223a22444f4e452c205749544820495453204b45592054414b454e222c226665617475726573223a7b22756e69717565223a7b226b6579223a223032373963323230386663353364646466313534316230323863303834373136222c22756e74696c223a3530302e302c22686f6c6473223a747275657d7d7d	\\x7b2276616c7565223a22646f6e652c207769746820697473206b65792074616b656e227d
1930367167000015	1930453567000000	1930453567000000	1630610139616639643	done	\N	f	6dba8a1466dcfd7b7b91985a	default	default	rated			\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c22726573756c74223a2241222c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e207374617274732070657220353073206f66207261746564205b616c6c5d5c222c66616c73652c35302e302c312c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2261227d
1930367167000039	1930453567000000	1930453567000000	1630610139616639671	done	\N	f	6dba8a1466de7d7b7b91985a	default	default	plain	waits		\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c22726573756c74223a2253544550204f46205741495453222c226665617475726573223a7b22706172656e74223a22366462613861313436366464656437623762393139383561222c22756e646f61626c65223a747275657d7d	\\x7b2276616c7565223a2273746570206f66207761697473227d
1930367167000040	1930453567000000	1930453567000000	1630610139616639675	done	\N	f	6dba8a1466de8d7b7b91985a	default	default	plain	undoes		\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c22726573756c74223a2253544550204f4620554e444f4553222c226665617475726573223a7b22706172656e74223a22366462613861313436366464666437623762393139383561222c22756e646f61626c65223a747275657d7d	\\x7b2276616c7565223a2273746570206f6620756e646f6573227d
1930367167000031	1930453569000000	1930453569000000	756348152941904741	cancelled	\N	f	6dba8a1466ddfd7b7b91985a	default	default	flow	undoes		\\x7b2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136393030303030302c226665617475726573223a7b22776f726b666c6f77223a66616c73657d7d	\\x7b226b6579223a22756e646f6573227d
1930367174000000	9007199254740991	9007199254740991	375034281374384321	done	\N	f	6dba8a164f2402c5380e3e53	default	default	keyed	replaced		\\x7b2266696e6973686564223a313933303336373136393030303030302c226d65726765645f696e746f223a22366462613861313634663234313263353338306533653533227d	\\x7b2276616c7565223a227265706c61636564227d
\.
COPY duly_stored.jobs (rank, due, pos, stamp, state, seat, watched, id, place, queue, task, label, tenant, notes, body) FROM stdin;
1930367166000005	1930367166000000	1930367166000005	686759318462288557	held	\N	f	6dba8a1372b85acb7fde4f33	limit on cost per 60s named quota [all]	default	ask	ask 8		\\x7b226665617475726573223a7b2267726f7570223a22366462613861313337326238316163623766646534663333222c226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e20636f73742070657220363073206e616d65642071756f7461205b616c6c5d5c222c66616c73652c36302e302c31302c5c225c222c66616c73652c385d5d222c5b5d5d7d7d	\\x7b22746f6b656e73223a387d
1930367166000002	1930367166000000	1930367166000002	205379345662567269	held	\N	f	6dba8a1372b82acb7fde4f33	workflow branches	default	branches	branches		\\x7b2273746172746564223a313933303336373136363030303030302c22626567756e223a747275652c226665617475726573223a7b2267726f7570223a22366462613861313337326238316163623766646534663333222c22776f726b666c6f77223a747275657d7d	\\x7b7d
2	1930367216000000	1930367216000000	205379345662567341	scheduled	\N	f	6dba8a1372b87acb7fde4f33	batch of double b7bd576db1e6f80bae34a03817c11eaf	default	double	branches		\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136363030303030302c226661696c75726573223a5b7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a7b2274797065223a22436f6e6e656374696f6e4572726f72222c226d657373616765223a22222c2274726163656261636b223a22436f6e6e656374696f6e4572726f725c6e222c2270617468223a226275696c74696e732e436f6e6e656374696f6e4572726f72227d2c22776f726b6572223a22686f73742d32313232342d393835383362222c2273746172746564223a313933303336373136363030303030302c22656e646564223a313933303336373136363030303030307d5d2c2272616e6b223a313933303336373231363030303031302c226665617475726573223a7b22706172656e74223a22366462613861313337326238326163623766646534663333222c226d656d626572223a5b226237626435373664623165366638306261653334613033383137633131656166222c31332c3530303030305d2c2273746570223a5b5b22776f726b666c6f77206272616e636865732031222c22366462613861313337326238326163623766646534663333222c22737465703a3664626138613133373262383261636237666465346633333a30303030303030333a30225d5d7d7d	\\x7b226e756d62657273223a327d
1930367266000009	1930367266000000	1930367266000000	205379345662567307	scheduled	\N	f	6dba8a1372b84acb7fde4f33	limit on cost per 60s named quota [all]	default	ask	ask 3		\\x7b2273746172746564223a313933303336373136363030303030302c226665617475726573223a7b2267726f7570223a22366462613861313337326238316163623766646534663333222c226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e20636f73742070657220363073206e616d65642071756f7461205b616c6c5d5c222c66616c73652c36302e302c31302c5c225c222c66616c73652c335d5d222c5b5d5d2c2273747265616d223a747275657d7d	\\x7b22746f6b656e73223a337d
1930367207000001	1930367207000000	1930367207000000	756348152941904623	scheduled	\N	f	6dba8a1466dc1d7b7b91985a		default	plain			\\x	\\x7b2276616c7565223a225a6fc3ab20e280a820f09f93a6205c725c6e5c7530303030227d
1930367212000003	1930367212000000	1930367212000000	756348152941904627	scheduled	\N	f	6dba8a1466dc3d7b7b91985a		default	unique	unique		\\x7b226665617475726573223a7b22756e69717565223a7b226b6579223a223639353663373436363563616536626231343564623431363538313838356237222c22686f6c6473223a747275657d7d7d	\\x7b2276616c7565223a226f6e6365227d
1930367182000000	1930367182000000	1930367182000000	756348152941904637	scheduled	\N	f	6dba8a1466dc6d7b7b91985a		default	unique	debounced y		\\x7b226665617475726573223a7b22756e69717565223a7b226b6579223a226561326236343238623539626435393431363634306630653231326362353765222c2273696e6365223a313933303336373136373030303030302c226166746572223a22366462613861313436366463356437623762393139383561222c22686f6c6473223a747275657d2c22666f726572756e6e657273223a5b22366462613861313436366463356437623762393139383561225d7d7d	\\x7b2276616c7565223a2279227d
5	1930367167000000	5	756348152941904641	held	\N	f	6dba8a1466dc9d7b7b91985a	limit on order of ordered [all]	default	ordered			\\x7b2272616e6b223a2d373037363833323038373734303938332c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2262227d
6	1930367167000000	6	756348152941904643	held	\N	f	6dba8a1466dcad7b7b91985a	limit on order of ordered [all]	default	ordered			\\x7b2272616e6b223a2d31363038343033313334323438313937342c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2263227d
7	1930367167000000	7	756348152941904645	held	\N	f	6dba8a1466dcbd7b7b91985a	limit on order of ordered [all]	default	ordered			\\x7b2272616e6b223a2d32353039313233303539373232323936352c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2264227d
1930367197000037	1930367197000000	1930367197000000	1630610139616639639	scheduled	\N	f	6dba8a1466dc8d7b7b91985a		default	ordered			\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c226661696c75726573223a5b7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a7b2274797065223a22436f6e6e656374696f6e4572726f72222c226d657373616765223a22222c2274726163656261636b223a2254726163656261636b20286d6f737420726563656e742063616c6c206c617374293a5c6e436f6e6e656374696f6e4572726f725c6e222c2270617468223a226275696c74696e732e436f6e6e656374696f6e4572726f72227d2c22776f726b6572223a22686f73742d32313232342d316438366562222c2273746172746564223a313933303336373136373030303030302c22656e646564223a313933303336373136373030303030307d5d2c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c222c66616c73652c6e756c6c5d5d222c5b3234333634313834383231313733305d5d7d7d	\\x7b2276616c7565223a2261227d
8	1930367167000000	8	756348152941904647	held	\N	f	6dba8a1466dccd7b7b91985a	limit on order of ordered [all]	default	ordered			\\x7b2272616e6b223a2d33343039383432393835313936333935362c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2265227d
9	1930367167000000	9	756348152941904649	held	\N	f	6dba8a1466dcdd7b7b91985a	limit on order of ordered [all]	default	ordered			\\x7b2272616e6b223a2d34333130353632393130363730343934372c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2266227d
10	1930367167000000	10	756348152941904651	held	\N	f	6dba8a1466dced7b7b91985a	limit on order of ordered [all]	default	ordered			\\x7b2272616e6b223a2d35323131323832383336313434353933382c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2267227d
1930367167000018	1930367167000000	1930367167000018	756348152941904661	held	\N	f	6dba8a1466dd2d7b7b91985a	limit on starts per 50s of rated [all]	default	rated			\\x7b226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e207374617274732070657220353073206f66207261746564205b616c6c5d5c222c66616c73652c35302e302c312c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2262227d
1930367167000020	1930367167000000	1930367167000020	756348152941904665	held	\N	f	6dba8a1466dd4d7b7b91985a	line of tenant "acme" in ["default"]	default	plain		acme	\\x7b226665617475726573223a7b226761746573223a5b225b5b5c2274656e616e745c222c5c226c696e65206f662074656e616e74205c5c5c2261636d655c5c5c2220696e205b5c5c5c2264656661756c745c5c5c225d5c222c66616c73652c302c302c5c2274656e616e74735c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2274656e616e742062227d
1930367167000021	1930367167000000	1930367167000021	756348152941904667	held	\N	f	6dba8a1466dd5d7b7b91985a	limit on starts per 50s of rated [all]	default	rated			\\x7b226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e207374617274732070657220353073206f66207261746564205b616c6c5d5c222c66616c73652c35302e302c312c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2263227d
1930367167000023	1930367167000000	1930367167000023	756348152941904671	held	\N	f	6dba8a1466dd7d7b7b91985a	line of tenant "acme" in ["default"]	default	plain		acme	\\x7b226665617475726573223a7b226761746573223a5b225b5b5c2274656e616e745c222c5c226c696e65206f662074656e616e74205c5c5c2261636d655c5c5c2220696e205b5c5c5c2264656661756c745c5c5c225d5c222c66616c73652c302c302c5c2274656e616e74735c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2274656e616e742063227d
14	1930367167000000	14	756348152941904683	held	\N	f	6dba8a1466ddbd7b7b91985a	batch of fused dc107a253b28460dbfc8cde843aa646e	stopped	fused	member d		\\x7b2272616e6b223a313933303336373136373030303032372c226665617475726573223a7b226d656d626572223a5b226463313037613235336232383436306462666338636465383433616136343665222c32362c32303030303030305d7d7d	\\x7b2275736572223a22616461222c226974656d73223a2264227d
15	1930367167000000	15	756348152941904685	held	\N	f	6dba8a1466ddcd7b7b91985a	batch of fused dc107a253b28460dbfc8cde843aa646e	stopped	fused	member e		\\x7b2272616e6b223a313933303336373136373030303032382c226665617475726573223a7b226d656d626572223a5b226463313037613235336232383436306462666338636465383433616136343665222c32362c32303030303030305d7d7d	\\x7b2275736572223a22616461222c226974656d73223a2265227d
1930367167000029	1930367167000000	1930367167000029	756348152941904687	ready	\N	f	6dba8a1466dddd7b7b91985a	stopped	stopped	urgent	urgent		\\x7b226665617475726573223a7b22646561646c696e65223a7b226174223a313933303336373137323030303030302c2273696e6365223a313933303336373136373030303030302c2262617365223a302c22757267656e6379223a5b226c696e656172222c302e352c39352c352e302c2264656164225d7d7d7d	\\x7b2276616c7565223a226d6973736564227d
1930367167000034	1930367167000000	1930367167000034	756348152941904703	held	\N	f	6dba8a1466de2d7b7b91985a	limit on concurrency of single [all]	single	single			\\x7b226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e20636f6e63757272656e6379206f662073696e676c65205b616c6c5d5c222c66616c73652c302c312c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2262227d
1930367167000035	1930367167000000	1930367167000035	756348152941904705	held	\N	f	6dba8a1466de3d7b7b91985a	limit on concurrency of single [all]	single	single			\\x7b226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e20636f6e63757272656e6379206f662073696e676c65205b616c6c5d5c222c66616c73652c302c312c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2263227d
1930367167000036	1930367167000000	1930367167000036	1630610139616639613	ready	\N	f	6dba8a1466de4d7b7b91985a	stopped	stopped	fused			\\x7b226d657461223a7b226d656d62657273223a5b22366462613861313436366464386437623762393139383561222c22366462613861313436366464396437623762393139383561222c22366462613861313436366464616437623762393139383561225d2c226b6579223a22616461222c22636f756e74223a337d2c226665617475726573223a7b226675736564223a7b226b6579223a226463313037613235336232383436306462666338636465383433616136343665222c2273697a6573223a5b32362c32362c32365d2c2273706c697473223a747275652c22726570656174735f61667465725f6372617368223a747275657d2c22666f726572756e6e657273223a5b22366462613861313436366464386437623762393139383561222c22366462613861313436366464396437623762393139383561222c22366462613861313436366464616437623762393139383561225d7d7d	\\x7b2275736572223a22616461222c226974656d73223a5b2261222c2262222c2263225d7d
1930367167000019	1930367167000000	1930367167000019	1630610139616639649	held	\N	f	6dba8a1466dd3d7b7b91985a	breaker bank	default	guarded			\\x7b226665617475726573223a7b22627265616b6572223a5b2262616e6b222c305d2c226761746573223a5b225b5b5c22627265616b65725c222c5c22627265616b65722062616e6b5c222c66616c73652c302c302c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2262227d
1930367167000022	1930367167000000	1930367167000022	1630610139616639655	held	\N	f	6dba8a1466dd6d7b7b91985a	breaker bank	default	guarded			\\x7b226665617475726573223a7b22627265616b6572223a5b2262616e6b222c305d2c226761746573223a5b225b5b5c22627265616b65725c222c5c22627265616b65722062616e6b5c222c66616c73652c302c302c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2263227d
1930367167000030	1930367167000000	1930367167000030	1630610139616639659	held	\N	f	6dba8a1466dded7b7b91985a	workflow flow	default	flow	waits		\\x7b2273746172746564223a313933303336373136373030303030302c22626567756e223a747275652c226665617475726573223a7b22776f726b666c6f77223a747275657d7d	\\x7b226b6579223a227761697473227d
1930367167950119	1930367167950081	1930367167950119	1630610139616639691	held	\N	f	6dba8a1466dd0d7b7b91985a	breaker bank	default	guarded			\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c226661696c75726573223a5b7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a7b2274797065223a22436f6e6e656374696f6e4572726f72222c226d657373616765223a22222c2274726163656261636b223a2254726163656261636b20286d6f737420726563656e742063616c6c206c617374293a5c6e436f6e6e656374696f6e4572726f725c6e222c2270617468223a226275696c74696e732e436f6e6e656374696f6e4572726f72227d2c22776f726b6572223a22686f73742d32313232342d316438366562222c2273746172746564223a313933303336373136373030303030302c22656e646564223a313933303336373136373030303030307d5d2c226665617475726573223a7b22627265616b6572223a5b2262616e6b222c305d2c226761746573223a5b225b5b5c22627265616b65725c222c5c22627265616b65722062616e6b5c222c66616c73652c302c302c5c225c222c66616c73652c6e756c6c5d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2261227d
1930367167000033	1930367167000000	1930367167000033	12346	running	\N	f	6dba8a1466de1d7b7b91985a	lost-worker	single	single			\\x7b226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e20636f6e63757272656e6379206f662073696e676c65205b616c6c5d5c222c66616c73652c302c312c5c225c222c66616c73652c6e756c6c5d5d222c5b3234363235353838353438343335365d5d7d7d	\\x7b2276616c7565223a2261227d
-7076832085740992	1930367169000000	-7076832085740992	756348152941904747	ready	\N	f	6dba8a164f240d7b7b91985a	stopped	stopped	plain			\\x	\\x7b2276616c7565223a227072696f726974792031227d
-79134426123668927	1930367169000000	-79134426123668927	756348152941904749	ready	\N	f	6dba8a164f241d7b7b91985a	stopped	stopped	plain			\\x	\\x7b2276616c7565223a227072696f726974792039227d
17	1930367169000000	17	375034281374384335	held	\N	f	6dba8a164f2412c5380e3e53	unique 1abbb5cbdfdb92c069ec469b5e82c623	default	keyed	retried		\\x7b2272616e6b223a313933303336373136393030303030332c226665617475726573223a7b22756e69717565223a7b226b6579223a223161626262356362646664623932633036396563343639623565383263363233222c2273696e6365223a313933303336373136393030303030302c226166746572223a22366462613861313634663234303263353338306533653533227d2c22666f726572756e6e657273223a5b22366462613861313634663234303263353338306533653533225d7d7d	\\x7b2276616c7565223a2272657472696564227d
\.
COPY duly_stored.keepers (due, held_until, key, kind, held_by) FROM stdin;
1930367226000000	0	limit on cost per 60s named quota [all]	limit	\N
1930453566000000	0	stream pruner:0	stream	\N
1930367216000000	0	batch of double b7bd576db1e6f80bae34a03817c11eaf	batch of double	\N
1930367267000000	0	tenants	tenant	host-21224-1d86eb
1930368166000000	0	workflow:6dba8a1372b82acb7fde4f33	workflow branches 1	host-21224-98583b
1930367567000000	0	cron for tick	cron	\N
1930367170750000	0	deadline:6	deadline	\N
1930367187000000	0	batch of fused dc107a253b28460dbfc8cde843aa646e	batch of fused	host-21224-1d86eb
1930367217000000	0	limit on starts per 50s of rated [all]	limit	\N
1930367177000000	0	workflow:6dba8a1466dded7b7b91985a	workflow flow 1	\N
1930367177000000	0	workflow:6dba8a1466ddfd7b7b91985a	workflow flow 1	\N
1930367237000000	0	breaker bank	breaker	host-21224-1d86eb
\.
COPY duly_stored.messages (id, due, key, body) FROM stdin;
15	1930368166000000	workflow:6dba8a1372b82acb7fde4f33	\\x
18	1930368166000000	workflow:6dba8a1372b82acb7fde4f33	\\x
26	1930367226000000	limit on cost per 60s named quota [all]	\\x6c656674203232303439393938353139303839312073746172742031
29	1930453566000000	stream pruner:0	\\x366462613861313337326238336163623766646534663333
31	1930367226000000	limit on cost per 60s named quota [all]	\\x6c656674203232303439393938353139303839322073746172742033
32	1930367266000000	limit on cost per 60s named quota [all]	\\x64756520366462613861313337326238346163623766646534663333
37	1930367216000000	batch of double b7bd576db1e6f80bae34a03817c11eaf	\\x366462613861313337326238376163623766646534663333
98	1930367170750000	deadline:6	\\x366462613861313436366464646437623762393139383561
100	1930367567000000	cron for tick	\\x7469636b
118	1930367187000000	batch of fused dc107a253b28460dbfc8cde843aa646e	\\x
120	1930367267000000	tenants	\\x6c6f6f6b2061636d65
126	1930367217000000	limit on starts per 50s of rated [all]	\\x6c656674203433373839353131383133303839207374617274
130	1930367237000000	breaker bank	\\x
138	1930367177000000	workflow:6dba8a1466dded7b7b91985a	\\x
140	1930367177000000	workflow:6dba8a1466ddfd7b7b91985a	\\x
142	1930367169250000	~audit:head	\\x5b22222c313933303336373136393030303030302c2271756575652e726573756d6564222c2270726f636573733a686f73742d3231323234222c22222c22222c7b227175657565223a2273696e676c65227d5d
143	1930367169000000	workflow:6dba8a1466ddfd7b7b91985a	\\x73746f70205b5b5d2c7b227374617465223a2263616e63656c6c6564222c226174223a313933303336373136393030303030302c226a6f62223a22366462613861313436366464666437623762393139383561227d5d
144	1930367169250000	~audit:head	\\x5b22366462613861313436366464666437623762393139383561222c313933303336373136393030303030302c226a6f622e63616e63656c6c6564222c2270726f636573733a686f73742d3231323234222c22666c6f77222c2264656661756c74222c6e756c6c5d
145	1930367169250000	~audit:head	\\x5b22366462613861313634663234306437623762393139383561222c313933303336373136393030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22706c61696e222c2273746f70706564222c6e756c6c5d
146	1930367169250000	~audit:head	\\x5b22366462613861313634663234316437623762393139383561222c313933303336373136393030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22706c61696e222c2273746f70706564222c6e756c6c5d
147	1930367169250000	~audit:head	\\x5b22366462613861313634663234303263353338306533653533222c313933303336373136393030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226b65796564222c2264656661756c74222c6e756c6c5d
148	1930367170000000	unique 1abbb5cbdfdb92c069ec469b5e82c623	\\x
149	1930367169250000	~audit:head	\\x5b22366462613861313634663234313263353338306533653533222c313933303336373136393030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226b65796564222c2264656661756c74222c6e756c6c5d
150	1930367169250000	~audit:head	\\x5b22366462613861313634663234303263353338306533653533222c313933303336373136393030303030302c226a6f622e6d6572676564222c2270726f636573733a686f73742d3231323234222c226b65796564222c2264656661756c74222c7b22696e746f223a22366462613861313634663234313263353338306533653533227d5d
151	1930453569000000	forerunners:3	\\x36646261386131363466323431326335333830653365353320366462613861313634663234303263353338306533653533
152	1930367169250000	~audit:head	\\x5b22366462613861313634663234313263353338306533653533222c313933303336373136393030303030302c226a6f622e63616e63656c6c6564222c2270726f636573733a686f73742d3231323234222c226b65796564222c2264656661756c74222c6e756c6c5d
153	1930367169000000	unique 1abbb5cbdfdb92c069ec469b5e82c623	\\x
154	1930367169250000	~audit:head	\\x5b22366462613861313634663234313263353338306533653533222c313933303336373136393030303030302c226a6f622e72657669766564222c2270726f636573733a686f73742d3231323234222c226b65796564222c2264656661756c74222c6e756c6c5d
155	1930367169000000	signal:84f4aa95719d6187e707651f53e557cf	\\x5b2273656e74222c2273746f726564222c3630343830303030303030302c22366462613861313634663234343263353338306533653533222c66616c73652c22225d
156	1930367169000000	group tally:6dba8a164f2452c5380e3e53	\\x
\.
COPY duly_stored.migrations (number, applied) FROM stdin;
1	2027-01-05 19:12:17.719991+00
2	2027-01-05 19:12:17.719991+00
\.
COPY duly_stored.prunable (due, state, place) FROM stdin;
1930453566000000	done	default
\.
COPY duly_stored.rare_jobs (task, id) FROM stdin;
branches	6dba8a1372b82acb7fde4f33
ask	6dba8a1372b83acb7fde4f33
ask	6dba8a1372b84acb7fde4f33
ask	6dba8a1372b85acb7fde4f33
double	6dba8a1372b86acb7fde4f33
double	6dba8a1372b87acb7fde4f33
plain	6dba8a1466dc0d7b7b91985a
plain	6dba8a1466dc1d7b7b91985a
broken	6dba8a1466dc2d7b7b91985a
unique	6dba8a1466dc3d7b7b91985a
unique	6dba8a1466dc4d7b7b91985a
unique	6dba8a1466dc5d7b7b91985a
unique	6dba8a1466dc6d7b7b91985a
ordered	6dba8a1466dc8d7b7b91985a
ordered	6dba8a1466dc9d7b7b91985a
ordered	6dba8a1466dcad7b7b91985a
ordered	6dba8a1466dcbd7b7b91985a
ordered	6dba8a1466dccd7b7b91985a
ordered	6dba8a1466dcdd7b7b91985a
ordered	6dba8a1466dced7b7b91985a
rated	6dba8a1466dcfd7b7b91985a
guarded	6dba8a1466dd0d7b7b91985a
plain	6dba8a1466dd1d7b7b91985a
rated	6dba8a1466dd2d7b7b91985a
guarded	6dba8a1466dd3d7b7b91985a
plain	6dba8a1466dd4d7b7b91985a
rated	6dba8a1466dd5d7b7b91985a
guarded	6dba8a1466dd6d7b7b91985a
plain	6dba8a1466dd7d7b7b91985a
fused	6dba8a1466dd8d7b7b91985a
fused	6dba8a1466dd9d7b7b91985a
fused	6dba8a1466ddad7b7b91985a
fused	6dba8a1466ddbd7b7b91985a
fused	6dba8a1466ddcd7b7b91985a
urgent	6dba8a1466dddd7b7b91985a
flow	6dba8a1466dded7b7b91985a
flow	6dba8a1466ddfd7b7b91985a
single	6dba8a1466de1d7b7b91985a
single	6dba8a1466de2d7b7b91985a
single	6dba8a1466de3d7b7b91985a
\.
COPY duly_stored.receipts (era, sequence, seen, sender, refusals) FROM stdin;
0	71	2027-01-05 19:12:19.507378+00	ef58f05c04f622667c513862	\N
0	50	2027-01-05 19:12:18.501545+00	59f1387267a0a407beaf92d7	\N
0	12	2027-01-05 19:12:18.538693+00	19511d4ab3739d4c5ecf5d6b	\N
0	14	2027-01-05 19:12:19.6686+00	75ddc80583bf53f0331ed605	\N
0	57	2027-01-05 19:12:19.319601+00	c31267d2df38e83691837bf9	\N
0	1	2027-01-05 19:12:19.380574+00	000000000000000000000000	\N
\.
COPY duly_stored.records (stamp, expires, count, key, value) FROM stdin;
686759318462288549	9007199254740991	0	group callbacks:6dba8a1372b81acb7fde4f33	\\x81a47468656e998ba26964b8366462613861313337326238306163623766646534663333a57175657565a764656661756c74a47461736ba67265706f7274a57374617465a57265616479a5706c616365a764656661756c74a472616e6bcf0006dba8a1372b80a364756500a4626f6479c4027b7da56e6f746573c400a56c6162656ca0a674656e616e74a09000c201c000c4046e756c6c80
686759318462288549	9007199254740991	0	group:6dba8a1372b81acb7fde4f33	\\x7b226b656570223a38363430302e302c227468656e223a227265706f7274227d
205379345662567267	1930370766000000	0	repertoire of host-21224-98583b	\\x6334363636323133646332653238623963626466373139643466376462326363
1630610139616639609	1932786367000000	0	declared workflow:branches	\\x
205379345662567277	9007199254740991	0	limit on cost per 60s named quota [all]	\\x98cf0000c88b274a4fec0a04a361736b81cf00000357a70e09ddcf000000018000000004c200
205379345662567277	9007199254740991	0	step:6dba8a1372b82acb7fde4f33:00000001	\\x7b226b696e64223a2272756e222c22626567616e223a313933303336373136363030303030302c226e616d65223a22646f75626c65222c226d61726b223a223765346635346239356164646132393361323339396232633835656236633439222c226a6f62223a22366462613861313337326238366163623766646534663333222c226272616e6368223a22312e31222c22706f736974696f6e223a312c22617267756d656e7473223a7b226e756d62657273223a317d7d
205379345662567277	9007199254740991	0	step:6dba8a1372b82acb7fde4f33:00000002	\\x7b226b696e64223a22736c656570222c22626567616e223a313933303336373136363030303030302c22647565223a313933303336383136363030303030302c226272616e6368223a22312e32222c22706f736974696f6e223a307d
205379345662567277	9007199254740991	0	step:6dba8a1372b82acb7fde4f33:00000003	\\x7b226b696e64223a2272756e222c22626567616e223a313933303336373136363030303030302c226e616d65223a22646f75626c65222c226d61726b223a223662393631616163386431623462646165613463313365396630373165646533222c226a6f62223a22366462613861313337326238376163623766646534663333222c226272616e6368223a22312e32222c22706f736974696f6e223a312c22617267756d656e7473223a7b226e756d62657273223a327d7d
1630610139616639609	1932786367000000	0	declared workflow:flow	\\x
205379345662567289	9007199254740991	0	stream:6dba8a1372b83acb7fde4f33:00000000000001	\\x950101000e91c40e2261736b65642077697468203122
205379345662567341	9007199254740991	0	step:6dba8a1372b82acb7fde4f33:00000001:0	\\x7b227374617465223a22646f6e65222c226174223a313933303336373136363030303030302c226a6f62223a22366462613861313337326238366163623766646534663333222c22726573756c74223a327d
1630610139616639667	9007199254740991	0	step:6dba8a1466ddfd7b7b91985a:00000000	\\x7b226b696e64223a2272756e222c22626567616e223a313933303336373136373030303030302c226e616d65223a22706c61696e222c226d61726b223a223639646630333964316230343230323266613537616363633965633365363866222c226a6f62223a22366462613861313436366465386437623762393139383561222c22756e646f223a7b227461736b223a22756e646f222c2276657273696f6e223a312c22626f6479223a7b2276616c7565223a22756e646f6573227d2c227175657565223a2264656661756c74222c226c6162656c223a22756e646f6573227d2c22617267756d656e7473223a7b2276616c7565223a2273746570206f6620756e646f6573227d7d
205379345662567293	9007199254740991	0	group tally:6dba8a1372b81acb7fde4f33	\\x83a5746f74616c04a4646f6e6501a3696473c4306dba8a1372b82acb7fde4f336dba8a1372b83acb7fde4f336dba8a1372b84acb7fde4f336dba8a1372b85acb7fde4f33
205379345662567347	9007199254740991	0	workflow:6dba8a1372b82acb7fde4f33	\\x7b2273746172746564223a313933303336373136363030303030302c22746f6b656e223a22623065336265643632646463222c227374657073223a342c2272656163686564223a342c226c6174657374223a313933303336373136363030303030302c226861735f666f726b6564223a747275652c22726573756d6564223a312c226f72646572223a5b315d2c22616e6e6f756e636564223a5b5d2c22726163696e67223a322c2264726f707065645f63616e63656c6c6564223a312c2264726f707065645f636c65616e6564223a317d
205379345662567301	9007199254740991	0	stream:6dba8a1372b84acb7fde4f33:00000000000001	\\x950101000e91c40e2261736b65642077697468203322
205379345662567303	1930367266000000	0	gate control pause limit on cost per 60s named quota [all]	\\x313030303030303030
205379345662567347	9007199254740991	0	step:6dba8a1372b82acb7fde4f33:00000000	\\x7b226b696e64223a22736c656570222c22626567616e223a313933303336373136363030303030302c22647565223a313933303336383136363030303030302c226272616e6368223a22312e31222c22706f736974696f6e223a302c226c6f7374223a313933303336373136363030303030307d
756348152941904711	1930453200000000	0	history:day:1930366800	\\x7b2264656661756c74223a5b392c322c312c31322c302c305d7d
1630610139616639671	9007199254740991	0	step:6dba8a1466dded7b7b91985a:00000000:0	\\x7b227374617465223a22646f6e65222c226174223a313933303336373136373030303030302c226a6f62223a22366462613861313436366465376437623762393139383561222c22726573756c74223a2253544550204f46205741495453227d
1630610139616639671	9007199254740991	0	step:6dba8a1466dded7b7b91985a:00000001	\\x7b226b696e64223a22736c656570222c22626567616e223a313933303336373136373030303030302c22647565223a313933303336373137373030303030307d
205379345662567333	9007199254740991	0	step:6dba8a1372b82acb7fde4f33:00000003:0	\\x7b227374617465223a22666f6c6c6f7773222c226174223a313933303336373136363030303030302c226a6f62223a22366462613861313337326238376163623766646534663333227d
686759318462288565	1930453567000000	0	history:tasks:pending:6dba8a1466dc07f618b6d1ff0	\\x929ba6646f75626c65ce730f10b8020000010000c40795000000009101c40795000000009101c41e92919200b8366462613861313337326238386163623766646534663333909ba361736bce730f10b8010000020000c40795000000009102c40795000000009102c43992929200b83664626138613133373262383461636237666465346633339200b836646261386131333732623833616362376664653466333390
375034281374384329	1933823169000000	0	history:totals	\\x7b2264656661756c745c74646f75626c65223a5b313933303336373136372c5b7b22646f6e65223a327d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c7461736b223a5b313933303336373136372c5b7b22646f6e65223a312c22736e6f6f7a65223a317d2c5b302c5b322c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b322c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c74706c61696e223a5b313933303336373136392c5b7b22646f6e65223a347d2c5b302c5b342c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b342c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c7462726f6b656e223a5b313933303336373136392c5b7b2264656164223a317d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c74756e69717565223a5b313933303336373136392c5b7b22646f6e65223a317d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c746f726465726564223a5b313933303336373136392c5b7b227265747279223a317d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c747261746564223a5b313933303336373136392c5b7b22646f6e65223a317d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c7467756172646564223a5b313933303336373136392c5b7b227265747279223a317d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c74666c6f77223a5b313933303336373136392c5b7b2263616e63656c223a317d2c5b302c5b302c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b302c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c746b65796564223a5b313933303336373136392c5b7b2263616e63656c223a317d2c5b302c5b302c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b302c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d7d
1630610139616639607	1930370767000000	0	repertoire c4666213dc2e28b9cbdf719d4f7db2cc	\\x7b2266696e64735f6d6f7265223a66616c73652c22717565756573223a5b2264656661756c74222c2273696e676c65222c2273746f70706564225d2c227461736b73223a7b2261736b223a312c226272616e63686573223a312c2262726f6b656e223a312c22646f75626c65223a312c22666c6f77223a312c226675736564223a312c2267756172646564223a312c226b65796564223a312c226f726465726564223a312c22706c61696e223a312c227261746564223a312c227265706f7274223a312c2273696e676c65223a312c227469636b223a312c22756e646f223a312c22756e69717565223a312c22757267656e74223a317d7d
1630610139616639675	9007199254740991	0	step:6dba8a1466ddfd7b7b91985a:00000000:0	\\x7b227374617465223a22646f6e65222c226174223a313933303336373136373030303030302c226a6f62223a22366462613861313436366465386437623762393139383561222c22726573756c74223a2253544550204f4620554e444f4553227d
1630610139616639675	9007199254740991	0	step:6dba8a1466ddfd7b7b91985a:00000001	\\x7b226b696e64223a22736c656570222c22626567616e223a313933303336373136373030303030302c22647565223a313933303336373137373030303030307d
756348152941904711	1930370760000000	0	history:hour:1930367160	\\x7b2264656661756c74223a5b392c322c312c31322c302c305d7d
1630610139616639683	9007199254740991	0	~audit:block:fffffffffffef	\\x366166373531646133646666396330613464366266613565626638383964333432366531353563656538643635656539613438343438636532363032313331330a3136203136666363656330205b22366462613861313436366463306437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3137206635666266396266205b22366462613861313436366463316437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3138206565613630643139205b22366462613861313436366463326437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c2262726f6b656e222c2264656661756c74222c6e756c6c5d0a3139206261356163313939205b22366462613861313436366463336437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22756e69717565222c2264656661756c74222c6e756c6c5d0a3230203936343764393963205b22366462613861313436366463346437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22756e69717565222c2264656661756c74222c6e756c6c5d0a3231203536316562323036205b22366462613861313436366463356437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22756e69717565222c2264656661756c74222c6e756c6c5d0a3232206364383430386539205b22366462613861313436366463366437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22756e69717565222c2264656661756c74222c6e756c6c5d0a3233203465663337386165205b22366462613861313436366463356437623762393139383561222c313933303336373136373030303030302c226a6f622e6d6572676564222c2270726f636573733a686f73742d3231323234222c22756e69717565222c2264656661756c74222c7b22696e746f223a22366462613861313436366463366437623762393139383561227d5d0a3234203037306132323632205b22366462613861313436366463386437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3235203137313030313533205b22366462613861313436366463396437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3236203930626366343463205b22366462613861313436366463616437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3237206130393239313166205b22366462613861313436366463626437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3238206230383862323265205b22366462613861313436366463636437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3239206330636535626239205b22366462613861313436366463646437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3330206430643437383838205b22366462613861313436366463656437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3331203763303863303961205b22366462613861313436366463666437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c227261746564222c2264656661756c74222c6e756c6c5d0a3332203430316238613730205b22366462613861313436366464306437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c2267756172646564222c2264656661756c74222c6e756c6c5d0a3333206439653665316261205b22366462613861313436366464316437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3334203938316635373762205b22366462613861313436366464326437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c227261746564222c2264656661756c74222c6e756c6c5d0a3335203730333565663233205b22366462613861313436366464336437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c2267756172646564222c2264656661756c74222c6e756c6c5d0a3336203030316630376262205b22366462613861313436366464346437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3337203563393964396335205b22366462613861313436366464356437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c227261746564222c2264656661756c74222c6e756c6c5d0a3338203230343734306436205b22366462613861313436366464366437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c2267756172646564222c2264656661756c74222c6e756c6c5d0a3339206665363735383762205b22366462613861313436366464376437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3430206166303837373062205b22222c313933303336373136373030303030302c2274656e616e742e6f76657272696464656e222c2270726f636573733a686f73742d3231323234222c22222c22222c7b2274656e616e74223a22766970222c2274696572223a6e756c6c2c227465726d73223a7b2272617465223a6e756c6c7d7d5d0a3431203965343539346261205b22222c313933303336373136373030303030302c2271756575652e706175736564222c2270726f636573733a686f73742d3231323234222c22222c22222c7b227175657565223a2273746f70706564227d5d0a3432203133396337306530205b22366462613861313436366464386437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226675736564222c2273746f70706564222c6e756c6c5d0a3433206630396234373966205b22366462613861313436366464396437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226675736564222c2273746f70706564222c6e756c6c5d0a3434203737393262626639205b22366462613861313436366464616437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226675736564222c2273746f70706564222c6e756c6c5d0a3435203839656165343339205b22366462613861313436366464626437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226675736564222c2273746f70706564222c6e756c6c5d0a3436203661656464333436205b22366462613861313436366464636437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226675736564222c2273746f70706564222c6e756c6c5d0a3437203131393263333030205b22366462613861313436366464646437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22757267656e74222c2273746f70706564222c6e756c6c5d0a3438203536396631663762205b22222c313933303336373136373030303030302c227363686564756c652e6164646564222c2270726f636573733a686f73742d3231323234222c22222c22222c7b227363686564756c65223a227469636b222c227461736b223a227469636b227d5d0a3439206466623737646565205b22366462613861313436366464656437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22666c6f77222c2264656661756c74222c6e756c6c5d0a3530203733663363623736205b22366462613861313436366464666437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22666c6f77222c2264656661756c74222c6e756c6c5d0a3531206136336239656233205b22222c313933303336373136373030303030302c2271756575652e706175736564222c2270726f636573733a686f73742d3231323234222c22222c22222c7b227175657565223a2273696e676c65227d5d0a3532203266343839343837205b22366462613861313436366465316437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c2273696e676c65222c2273696e676c65222c6e756c6c5d0a3533206431333063623437205b22366462613861313436366465326437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c2273696e676c65222c2273696e676c65222c6e756c6c5d0a3534203332333766633338205b22366462613861313436366465336437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c2273696e676c65222c2273696e676c65222c6e756c6c5d0a3535203963633636386638205b22366462613861313436366465346437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226675736564222c2273746f70706564222c6e756c6c5d0a3536203263613761613333205b22366462613861313436366464386437623762393139383561222c313933303336373136373030303030302c226a6f622e6d6572676564222c2270726f636573733a686f73742d3231323234222c226675736564222c2273746f70706564222c7b22696e746f223a22366462613861313436366465346437623762393139383561227d5d0a3537203436323566633764205b22366462613861313436366464396437623762393139383561222c313933303336373136373030303030302c226a6f622e6d6572676564222c2270726f636573733a686f73742d3231323234222c226675736564222c2273746f70706564222c7b22696e746f223a22366462613861313436366465346437623762393139383561227d5d0a3538206330303464376265205b22366462613861313436366464616437623762393139383561222c313933303336373136373030303030302c226a6f622e6d6572676564222c2270726f636573733a686f73742d3231323234222c226675736564222c2273746f70706564222c7b22696e746f223a22366462613861313436366465346437623762393139383561227d5d0a3539203936666531326234205b22366462613861313436366463306437623762393139383561222c313933303336373136373030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3231323234222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3630203130353030303834205b22366462613861313436366463326437623762393139383561222c313933303336373136373030303030302c226a6f622e64656164222c2270726f636573733a686f73742d3231323234222c2262726f6b656e222c2264656661756c74222c7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a22436f6e6e656374696f6e4572726f72227d5d0a3631206662356239393130205b22366462613861313436366464316437623762393139383561222c313933303336373136373030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3231323234222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3632206163346633373963205b22366462613861313436366463346437623762393139383561222c313933303336373136373030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3231323234222c22756e69717565222c2264656661756c74222c6e756c6c5d0a3633203631383733363338205b22366462613861313436366463386437623762393139383561222c313933303336373136373030303030302c226a6f622e7265747279696e67222c2270726f636573733a686f73742d3231323234222c226f726465726564222c2264656661756c74222c7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a22436f6e6e656374696f6e4572726f72227d5d0a3634206139313636313537205b22366462613861313436366463666437623762393139383561222c313933303336373136373030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3231323234222c227261746564222c2264656661756c74222c6e756c6c5d0a3635203735613339386365205b22366462613861313436366464306437623762393139383561222c313933303336373136373030303030302c226a6f622e7265747279696e67222c2270726f636573733a686f73742d3231323234222c2267756172646564222c2264656661756c74222c7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a22436f6e6e656374696f6e4572726f72227d5d0a3636203365336533336531205b22366462613861313436366465376437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3637203866343531666133205b22366462613861313436366465386437623762393139383561222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3638206266666330343961205b22366462613861313436366465376437623762393139383561222c313933303336373136373030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3231323234222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3639206332393531316438205b22366462613861313436366465386437623762393139383561222c313933303336373136373030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3231323234222c22706c61696e222c2264656661756c74222c6e756c6c5d
1630610139616639683	9007199254740991	0	~audit:head	\\x7b226c617374223a36392c2268617368223a2266353333336539396364373038386466316530356437653564656537343162396137343837613431653566663063646333616133353566663831656338616664222c226669727374223a312c227072756e655f6174223a313933303336373232363235303030302c22696e6465786564223a307d
756348152941904713	1930453567000000	68	history:tasks:written	\\x
205379345662567357	9007199254740991	0	~audit:block:ffffffffffffe	\\x303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030300a31203938633661616232205b22366462613861313337326238326163623766646534663333222c313933303336373136363030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c226272616e63686573222c2264656661756c74222c6e756c6c5d0a32206230323265623330205b22366462613861313337326238336163623766646534663333222c313933303336373136363030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c2261736b222c2264656661756c74222c6e756c6c5d0a33206363303931353365205b22366462613861313337326238346163623766646534663333222c313933303336373136363030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c2261736b222c2264656661756c74222c6e756c6c5d0a34203962636335643237205b22366462613861313337326238356163623766646534663333222c313933303336373136363030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c2261736b222c2264656661756c74222c6e756c6c5d0a35206537386366666566205b22366462613861313337326238366163623766646534663333222c313933303336373136363030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22646f75626c65222c2264656661756c74222c6e756c6c5d0a36203237643539343735205b22366462613861313337326238376163623766646534663333222c313933303336373136363030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22646f75626c65222c2264656661756c74222c6e756c6c5d0a37206266623663666535205b22366462613861313337326238386163623766646534663333222c313933303336373136363030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3231323234222c22646f75626c65222c2264656661756c74222c6e756c6c5d0a38206631356438633264205b22366462613861313337326238366163623766646534663333222c313933303336373136363030303030302c226a6f622e6d6572676564222c2270726f636573733a686f73742d3231323234222c22646f75626c65222c2264656661756c74222c7b22696e746f223a22366462613861313337326238386163623766646534663333227d5d0a39203630353336326563205b22366462613861313337326238376163623766646534663333222c313933303336373136363030303030302c226a6f622e6d6572676564222c2270726f636573733a686f73742d3231323234222c22646f75626c65222c2264656661756c74222c7b22696e746f223a22366462613861313337326238386163623766646534663333227d5d0a3130206330376132373233205b22366462613861313337326238336163623766646534663333222c313933303336373136363030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3231323234222c2261736b222c2264656661756c74222c6e756c6c5d0a3131203535653963353930205b22366462613861313337326238346163623766646534663333222c313933303336373136363030303030302c226a6f622e736e6f6f7a6564222c2270726f636573733a686f73742d3231323234222c2261736b222c2264656661756c74222c6e756c6c5d0a3132206365303564386638205b22366462613861313337326238386163623766646534663333222c313933303336373136363030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3231323234222c22646f75626c65222c2264656661756c74222c6e756c6c5d0a3133206662353761643235205b22366462613861313337326238366163623766646534663333222c313933303336373136363030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3231323234222c22646f75626c65222c2264656661756c74222c6e756c6c5d0a3134206266373861313338205b22366462613861313337326238376163623766646534663333222c313933303336373136363030303030302c226a6f622e7265747279696e67222c2270726f636573733a686f73742d3231323234222c22646f75626c65222c2264656661756c74222c7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a22436f6e6e656374696f6e4572726f72227d5d0a3135203937313362323630205b22366462613861313337326238386163623766646534663333222c313933303336373136363030303030302c226a6f622e72656d6f766564222c2270726f636573733a686f73742d3231323234222c22646f75626c65222c2264656661756c74222c6e756c6c5d
205379345662567357	9007199254740991	0	~audit:jobs:6dba8a13:ffffffffffffe	\\x
756348152941904627	9007199254740991	0	unique:6956c74665cae6bb145db416581885b7	\\x366462613861313436366463336437623762393139383561
756348152941904629	1930367667000000	0	unique:0279c2208fc53dddf1541b028c084716	\\x366462613861313436366463346437623762393139383561
756348152941904637	9007199254740991	0	unique:ea2b6428b59bd59416640f0e212cb57e	\\x366462613861313436366463366437623762393139383561
756348152941904673	9007199254740991	0	tenant override vip	\\x7b226669656c6473223a7b2272617465223a6e756c6c7d7d
756348152941904675	9007199254740991	0	pause:stopped	\\x
756348152941904691	9007199254740991	0	schedule:tick	\\x7b2272756c65223a7b2274696d696e67223a7b226576657279223a3430303030303030307d2c227461736b223a227469636b222c2276657273696f6e223a312c22626f6479223a2265794a32595778315a534936496e52705932736966513d3d222c226d657461223a22626e567362413d3d227d2c226e657874223a313933303336373536373030303030302c22616c61726d223a313933303336373536373030303030307d
1630610139616639607	1930370767000000	0	repertoire of host-21224-1d86eb	\\x6334363636323133646332653238623963626466373139643466376462326363
1630610139616639611	1930971967000000	0	signal:973c2bd6fe7d6e13a2fa8d7322743979:06dba8a1466de0d7b7b91985a	\\x226561726c7922
1630610139616639613	9007199254740991	0	batch of fused dc107a253b28460dbfc8cde843aa646e	\\x5b322c313933303336373138373030303030302c305d
1630610139616639613	9007199254740991	0	limit on concurrency of single [all]	\\x98cf0000dff7ea9401440101a673696e676c6581cf000003bb993e3338cf000000100000000000c200
1630610139616639613	9007199254740991	0	limit on order of ordered [all]	\\x98cf0000dd9749d0a9120101a76f72646572656481cf000003b1746e24f3ce4000000000c200
1630610139616639619	9007199254740991	0	limit on starts per 50s of rated [all]	\\x98cf000027d38a4be7e10101a5726174656481cf000000a9ecf8bb54cf000200000000000000c200
1630610139616639671	9007199254740991	0	workflow:6dba8a1466dded7b7b91985a	\\x7b2273746172746564223a313933303336373136373030303030302c22746f6b656e223a22653731313364633766336461222c227374657073223a322c2272656163686564223a322c226c6174657374223a313933303336373136373030303030307d
1630610139616639629	9007199254740991	0	dead job 676ca4d48f01d3fc 1ff9c172d96a17 6dba8a1466dc2d7b7b91985a	\\x
1630610139616639629	9007199254740991	1	dead group 676ca4d48f01d3fc	\\x
1630610139616639675	9007199254740991	0	workflow:6dba8a1466ddfd7b7b91985a	\\x7b2273746172746564223a313933303336373136373030303030302c22746f6b656e223a22353932623035323934303866222c227374657073223a322c2272656163686564223a322c226c6174657374223a313933303336373136373030303030307d
1630610139616639635	9007199254740991	0	tenants	\\x9281ab5b2264656661756c74225d9b0101c0000100810001cf0006dba8a1466dc0cb0000000000000000000003
1630610139616639635	9007199254740991	0	tenant account acme	\\x95c00081ab5b2264656661756c74225d9300ce000aff50a09192cf0006dba8a1466dc001cf0006dba8a73c4ec0
756348152941904711	1930971969000000	0	history:failing	\\x7b2262726f6b656e223a5b302c302c312c313933303336373136393030303030305d2c226f726465726564223a5b302c312c302c313933303336373136393030303030305d2c2267756172646564223a5b302c312c302c313933303336373136393030303030305d7d
1630610139616639695	9007199254740991	0	breaker bank	\\x7b2273657269616c223a313933303336373136373030303030312c22706f736974696f6e223a226f70656e222c2273696e6365223a313933303336373136373030303030302c227465726d73223a5b312c33303030303030302c37303030303030302c312c66616c73655d2c226661696c75726573223a5b5d2c22616c61726d223a313933303336373233373030303030302c22706173736564223a302c2270726f626573223a7b7d2c226c6173745f7469636b6574223a307d
1630610139616639665	9007199254740991	0	step:6dba8a1466dded7b7b91985a:00000000	\\x7b226b696e64223a2272756e222c22626567616e223a313933303336373136373030303030302c226e616d65223a22706c61696e222c226d61726b223a223836383261343163393334376162326230333230323364653532623234643635222c226a6f62223a22366462613861313436366465376437623762393139383561222c22756e646f223a7b227461736b223a22756e646f222c2276657273696f6e223a312c22626f6479223a7b2276616c7565223a227761697473227d2c227175657565223a2264656661756c74222c226c6162656c223a227761697473227d2c22617267756d656e7473223a7b2276616c7565223a2273746570206f66207761697473227d7d
1630610139616639683	9007199254740991	0	~audit:jobs:6dba8a14:fffffffffffef	\\x
756348152941904713	1930453569000000	0	history:tasks:pending:6dba8a164f240c5f0913a6427	\\x969ba5706c61696ece730f10b8040000040000c40795000000009104c40795000000009104c45492939200b83664626138613134363664633064376237623931393835619200b83664626138613134363664643164376237623931393835619200b8366462613861313436366465376437623762393139383561909ba662726f6b656ece730f10b8000001010000c40795000000009101c40795000000009101c43792919200b836646261386131343636646332643762376239313938356191b83664626138613134363664633264376237623931393835619ba6756e69717565ce730f10b8010000010000c40795000000009101c40795000000009101c41e92919200b8366462613861313436366463346437623762393139383561909ba76f726465726564ce730f10b8000100010000c40795000000009101c40795000000009101c43792919200b836646261386131343636646338643762376239313938356191b83664626138613134363664633864376237623931393835619ba57261746564ce730f10b8010000010000c40795000000009101c40795000000009101c41e92919200b8366462613861313436366463666437623762393139383561909ba767756172646564ce730f10b8000100010000c40795000000009101c40795000000009101c43792919200b836646261386131343636646430643762376239313938356191b8366462613861313436366464306437623762393139383561
756348152941904741	9007199254740991	0	step:6dba8a1466ddfd7b7b91985a:stop	\\x
375034281374384339	9007199254740991	0	group callbacks:6dba8a164f2452c5380e3e53	\\x80
375034281374384339	9007199254740991	0	group:6dba8a164f2452c5380e3e53	\\x7b226b656570223a38363430302e307d
\.
COPY duly_stored.tallies (jobs, state, queue, task, ids) FROM stdin;
-1	held	default	ordered	\N
-1	held	single	single	\N
-3	held	stopped	fused	\N
1	ready	default	ordered	\N
1	ready	single	single	\N
3	done	stopped	fused	\N
1	ready	stopped	fused	{6dba8a1466de4d7b7b91985a}
-1	running	default	plain	\N
1	done	default	plain	\N
-1	ready	default	broken	\N
1	running	default	broken	\N
-1	held	default	rated	\N
1	ready	default	rated	\N
-1	held	default	plain	\N
1	ready	default	plain	\N
-1	running	default	broken	\N
1	dead	default	broken	\N
-1	ready	default	plain	\N
1	running	default	plain	\N
-1	running	default	plain	\N
1	done	default	plain	\N
-1	ready	default	unique	\N
1	running	default	unique	\N
-1	running	default	unique	\N
1	done	default	unique	\N
-1	ready	default	ordered	\N
1	running	default	ordered	\N
-1	running	default	ordered	\N
1	scheduled	default	ordered	\N
-1	ready	default	rated	\N
1	running	default	rated	\N
-1	running	default	rated	\N
1	done	default	rated	\N
-1	held	default	flow	\N
1	cancelled	default	flow	\N
1	ready	stopped	plain	{6dba8a164f240d7b7b91985a}
1	ready	stopped	plain	{6dba8a164f241d7b7b91985a}
-1	ready	default	guarded	\N
1	running	default	guarded	\N
-1	running	default	guarded	\N
1	scheduled	default	guarded	\N
-1	ready	default	guarded	\N
1	running	default	guarded	\N
-1	running	default	guarded	\N
1	held	default	guarded	\N
-1	ready	default	guarded	\N
1	running	default	guarded	\N
-1	running	default	guarded	\N
1	held	default	guarded	\N
-1	ready	default	flow	\N
1	running	default	flow	\N
-1	running	default	flow	\N
1	held	default	flow	\N
-1	ready	default	flow	\N
1	running	default	flow	\N
-1	running	default	flow	\N
1	held	default	flow	\N
1	ready	default	plain	{6dba8a1466de7d7b7b91985a}
-1	ready	default	plain	\N
1	running	default	plain	\N
1	ready	default	plain	{6dba8a1466de8d7b7b91985a}
-1	running	default	plain	\N
1	done	default	plain	\N
-1	ready	default	plain	\N
1	running	default	plain	\N
-1	running	default	plain	\N
1	done	default	plain	\N
-1	scheduled	default	guarded	\N
1	ready	default	guarded	\N
-1	ready	default	guarded	\N
1	running	default	guarded	\N
-1	running	default	guarded	\N
1	held	default	guarded	\N
-1	ready	single	single	\N
1	running	single	single	\N
1	scheduled	default	keyed	{6dba8a164f2402c5380e3e53}
1	held	default	keyed	{6dba8a164f2412c5380e3e53}
-1	scheduled	default	keyed	\N
-1	held	default	keyed	\N
1	done	default	keyed	\N
1	scheduled	default	keyed	\N
-1	scheduled	default	keyed	\N
1	cancelled	default	keyed	\N
-1	cancelled	default	keyed	\N
1	held	default	keyed	\N
\.
SELECT pg_catalog.setval('duly_stored.arrivals', 17, true);
SELECT pg_catalog.setval('duly_stored.messages_id_seq', 156, true);
SELECT pg_catalog.setval('duly_stored.next_tidy', 1799176340196744, true);
ALTER TABLE ONLY duly_stored.counts
    ADD CONSTRAINT counts_pkey PRIMARY KEY (queue, task_digest, state);
ALTER TABLE ONLY duly_stored.finished
    ADD CONSTRAINT finished_pkey PRIMARY KEY (id);
ALTER TABLE ONLY duly_stored.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id) WITH (fillfactor='48');
ALTER TABLE ONLY duly_stored.keepers
    ADD CONSTRAINT keepers_pkey PRIMARY KEY (key);
ALTER TABLE ONLY duly_stored.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (id);
ALTER TABLE ONLY duly_stored.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (number);
ALTER TABLE ONLY duly_stored.prunable
    ADD CONSTRAINT prunable_pkey PRIMARY KEY (place, state);
ALTER TABLE ONLY duly_stored.rare_jobs
    ADD CONSTRAINT rare_jobs_pkey PRIMARY KEY (task, id);
ALTER TABLE ONLY duly_stored.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (sender, era);
ALTER TABLE ONLY duly_stored.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (key);
CREATE INDEX bells_by_kind ON duly_stored.bells USING btree (kind);
CREATE INDEX counts_of_none ON duly_stored.counts USING btree (state) WHERE (jobs = 0);
CREATE INDEX finished_by_label ON duly_stored.finished USING btree (label, id COLLATE "POSIX") WHERE (label <> ''::text);
CREATE INDEX finished_by_lane ON duly_stored.finished USING btree (state, place, pos, id COLLATE "POSIX") WITH (deduplicate_items=off);
CREATE INDEX finished_by_tenant ON duly_stored.finished USING btree (tenant, id COLLATE "POSIX") WHERE (tenant <> ''::text);
CREATE INDEX jobs_by_label ON duly_stored.jobs USING btree (label, id COLLATE "POSIX") WHERE (label <> ''::text);
CREATE INDEX jobs_by_lane ON duly_stored.jobs USING btree (state, place, pos, id COLLATE "POSIX") WITH (deduplicate_items=off);
CREATE INDEX jobs_by_tenant ON duly_stored.jobs USING btree (tenant, id COLLATE "POSIX") WHERE (tenant <> ''::text);
CREATE INDEX keepers_by_due ON duly_stored.keepers USING btree (kind, due);
CREATE INDEX messages_by_keeper ON duly_stored.messages USING btree (key, due, ((id + 0)));
CREATE INDEX prunable_by_due ON duly_stored.prunable USING btree (due);
CREATE INDEX records_by_expiry ON duly_stored.records USING btree (expires) WHERE (expires < '9007199254740991'::bigint);
