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
begin
    perform pg_notify('duly_stored.work', payload) from string_to_table(work, E'\r') payload
    union all
    select pg_notify('duly_stored.results', payload) from string_to_table(results, E'\r') payload;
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
CREATE FUNCTION duly_stored.claim_jobs(lanes text, wanted integer, holder text, now bigint, new_stamp bigint) RETURNS SETOF duly_stored.reply
    LANGUAGE plpgsql
    SET enable_hashagg TO 'on'
    AS $$
declare
    began timestamptz := clock_timestamp();
    numbers integer[];
    states duly_stored.state[];
    places text[];
    heads bigint[];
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
        return query
        with picked as (
            select l.number, l.state, j.ctid as address, row_number() over so_far as seat,
                sum(j.size) over so_far - j.size as bytes_before
            from unnest(numbers[:wanted], states[:wanted], places[:wanted], heads[:wanted])
                l (number, state, place, head),
            lateral (
                select ctid, octet_length(body) as size from duly_stored.jobs
                where state = l.state and place = l.place and pos >= l.head
                order by pos, id collate "POSIX"
                limit (wanted - 1) / least(wanted, cardinality(numbers)) + 1 for update skip locked
            ) j
            window so_far as (rows unbounded preceding)
            limit wanted
        ), claimed as (
            update duly_stored.jobs j set state = 'running', place = holder, stamp = new_stamp, seat = picked.seat
            from picked where j.ctid = picked.address and picked.bytes_before < 33554432
            returning j.id, j.queue, j.task, j.rank, j.due, j.label, j.tenant, j.notes, j.body, j.seat,
                picked.number, picked.state as was
        ), groups as (
            select count(*) as jobs, number, was, queue, task,
                string_agg(id, E'\t') as ids, string_agg(label, E'\t') as labels, string_agg(tenant, E'\t') as tenants,
                string_agg(
                    int4send(seat) || int8send(rank) || int8send(due)
                        || int4send(length(notes)) || int4send(length(body)),
                    ''
                ) as figures,
                string_agg(notes || body, '') as bytes
            from claimed group by number, was, queue, task
        ), tallied as (
            insert into duly_stored.tallies
            select -jobs, was, queue, task from groups union all select jobs, 'running', queue, task from groups
        )
        select ids, queue, task, null, null, null::bigint, null::bigint, null::bigint, labels, tenants, figures, bytes,
            -1, number, null::integer
        from groups;
        -- From the tail, so as not to walk over the jobs just claimed.
        select count(*) into summary.rank from unnest(states, places, heads) l (state, place, head)
        where (
            select true from duly_stored.jobs where state = l.state and place = l.place and pos >= l.head
            order by pos desc limit 1
        );
    end if;
    return next summary;
end $$;
CREATE FUNCTION duly_stored.claim_keepers(kinds text[], wanted integer, hold bigint, now bigint, new_stamp bigint, patience text) RETURNS SETOF duly_stored.reply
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
        update duly_stored.keepers k set held_until = now + hold from unnest(keys) taken where k.key between taken and taken
        returning k.key, k.kind
    )
    select r.key, held.kind, null, null, null, r.count, r.expires, r.stamp, null, null, r.value, null::bytea,
        -3, null::integer, null::integer
    from held, lateral (select * from duly_stored.records where key = held.key limit 1) r;
    return query
    select k, null, null, null, null, m.id, m.due, null::bigint, null, null, null::bytea, m.body,
        -4, null::integer, null::integer
    from unnest(keys) k, lateral (
        select id, due, body from duly_stored.messages where key = k and due <= now order by due, id + 0 limit 1000
    ) m;
end $$;
CREATE FUNCTION duly_stored.edit_records(lines text, blob bytea, now bigint, new_stamp bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    created text[];
begin
    -- Locks every key, present or not, and in one order. A put that finds its key free, and may, is then complete.
    with locked as (
        insert into duly_stored.records (stamp, expires, count, key, value)
        select distinct on (key collate "C")
            case when verb = 'put' and expect <= 0 then new_stamp else 0 end, expires, 0, key, value
        from duly_stored.edits(lines, blob, now)
        order by key collate "C"
        on conflict (key) do update set stamp = 0 where false
        returning key, stamp
    )
    select array_agg(key) into created from locked where stamp <> 0;
    if cardinality(created) = cardinality(string_to_array(lines, E'\n')) then
        return true;
    elsif created is not null then
        select string_agg(line, E'\n') into lines from string_to_table(lines, E'\n') line
        where split_part(line, E'\t', 3) not in (select unnest(created));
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
CREATE FUNCTION duly_stored.exchange(sender_id text, number bigint, new_stamp bigint, clock bigint, patience text, inserts text, lowest_id text, moves text, edits text, posts text, acks text, arrival_count integer, blob bytea, prune integer, holder text, lanes text, wanted integer, kinds text, keepers integer, hold bigint, reads text, wake text) RETURNS SETOF duly_stored.reply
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
                select * from unnest(earlier.refusals)
                union all
                select r.* from (
                    select * from duly_stored.jobs where state = 'running' and place = holder and stamp = new_stamp + 1
                    order by seat
                ) j, duly_stored.job_reply(j, true, -10) r;
            end if;
            summary.part := -2;
            summary.stamp := now;
            summary.due := case when holder is not null then now end;
            return next summary;
            return query select * from duly_stored.read(reads::jsonb, now);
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
            return query select * from unnest(refused);
        end if;
        if sender_id is null then
            done := duly_stored.announce(wake, array_to_string(ended, E'\r'));
        elsif cardinality(ended) > 0 then
            return query select r.* from unnest(ended) e, duly_stored.record_reply(e, null, null, null, null, -5) r;
        end if;
        if prune is not null then
            summary.rank := duly_stored.prune(prune, now);
        end if;
        if holder is not null then
            summary.due := duly_stored.promote(now, new_stamp + 1);
        end if;
        if lanes is not null then
            return query select * from duly_stored.claim_jobs(lanes, wanted, holder, now, new_stamp + 1);
            get diagnostics claim_rows = row_count;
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
                    return query
                    select * from duly_stored.claim_keepers(kind_list, keepers, hold, now, new_stamp + 1, patience);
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
                return query select * from duly_stored.read(asked, now);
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
CREATE FUNCTION duly_stored.exchange_anywhere(sender_id text, number bigint, new_stamp bigint, clock bigint, patience text, inserts text, lowest_id text, moves text, edits text, posts text, acks text, arrival_count integer, blob bytea, prune integer, holder text, lanes text, wanted integer, kinds text, keepers integer, hold bigint, reads text, wake text) RETURNS SETOF duly_stored.reply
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
                select * from unnest(earlier.refusals)
                union all
                select r.* from (
                    select * from duly_stored.jobs where state = 'running' and place = holder and stamp = new_stamp + 1
                    order by seat
                ) j, duly_stored.job_reply(j, true, -10) r;
            end if;
            summary.part := -2;
            summary.stamp := now;
            summary.due := case when holder is not null then now end;
            return next summary;
            return query select * from duly_stored.read(reads::jsonb, now);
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
            return query select * from unnest(refused);
        end if;
        if sender_id is null then
            done := duly_stored.announce(wake, array_to_string(ended, E'\r'));
        elsif cardinality(ended) > 0 then
            return query select r.* from unnest(ended) e, duly_stored.record_reply(e, null, null, null, null, -5) r;
        end if;
        if prune is not null then
            summary.rank := duly_stored.prune(prune, now);
        end if;
        if holder is not null then
            summary.due := duly_stored.promote(now, new_stamp + 1);
        end if;
        if lanes is not null then
            return query select * from duly_stored.claim_jobs(lanes, wanted, holder, now, new_stamp + 1);
            get diagnostics claim_rows = row_count;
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
                    return query
                    select * from duly_stored.claim_keepers(kind_list, keepers, hold, now, new_stamp + 1, patience);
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
                return query select * from duly_stored.read(asked, now);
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
        insert into duly_stored.tallies select 1, state, queue, task from receipt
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
        insert into duly_stored.tallies select 1, state, queue, task from receipt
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
    insert into duly_stored.tallies select jobs, state, queue, task from duly_stored.groups(groups) g;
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
        insert into duly_stored.tallies select 1, state, queue, task
        where not exists (select from duly_stored.finished f where f.id = id);
        if found then
            return case when duly_stored.announce(wake, null) then now end;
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
CREATE FUNCTION duly_stored.job_reply(j duly_stored.all_jobs, with_body boolean, part integer) RETURNS SETOF duly_stored.reply
    LANGUAGE sql STABLE
    AS $$
    select j.id, j.queue, j.task, j.state::text, j.place, j.rank, j.due, j.stamp, j.label, j.tenant, j.notes,
        case when with_body then j.body end, part, null::integer, null::integer
$$;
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
    ), tallied as (
        insert into duly_stored.tallies
        select -jobs, was, queue, task from g where was is distinct from state
        union all
        select jobs, state, queue, task from g where was <> state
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
CREATE FUNCTION duly_stored.promote(now bigint, new_stamp bigint) RETURNS bigint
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
        )
        insert into duly_stored.tallies
        select sign * jobs, state, queue, task
        from (select count(*) as jobs, queue, task from promoted group by queue, task) groups,
            (values (-1, 'scheduled'::duly_stored.state), (1, 'ready')) side (sign, state);
        select pos into earliest from duly_stored.jobs where state = 'scheduled' and place = '' and pos >= earliest
        order by pos limit 1;
    end if;
    return earliest;
end $$;
CREATE FUNCTION duly_stored.prune(most integer, now bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_sort TO 'off'
    SET enable_hashagg TO 'on'
    AS $$
declare
    past_every_name constant text := repeat(E'\xf4\x8f\xbf\xbf', 376);
    jobs_pruned bigint;
    records_pruned bigint;
begin
    with pruned as (
        delete from duly_stored.finished where ctid = any(array(
            select old.ctid
            from unnest('{done, dead, cancelled}'::duly_stored.state[]) s,
                lateral (select place from duly_stored.places(s, '', past_every_name) offset 0) p,
                lateral (
                    select ctid from duly_stored.finished where state = s and place = p.place and pos <= now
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
CREATE FUNCTION duly_stored.read(reads jsonb, now bigint) RETURNS SETOF duly_stored.reply
    LANGUAGE plpgsql STABLE
    SET enable_sort TO 'off'
    SET enable_hashagg TO 'on'
    AS $$
begin
    if reads ? 'by_id' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'by_id') q (part integer, ids text[], bodies boolean),
            lateral (select * from duly_stored.all_jobs where id = any(q.ids) offset 0) j,
            duly_stored.job_reply(j, q.bodies, q.part) r;
    end if;
    if reads ? 'in_lane' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'in_lane')
                q (part integer, state duly_stored.state, place text, most bigint, pos bigint, id text, bodies boolean),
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
            duly_stored.job_reply(j, q.bodies, q.part) r;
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
        select r.* from jsonb_to_recordset(reads -> 'by_key') q (part integer, keys text[]),
            lateral (select * from duly_stored.records where key = any(q.keys) and expires > now offset 0) k,
            duly_stored.record_reply(k.key, k.stamp, k.expires, k.count, k.value, q.part) r;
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
                part integer, walk text, state duly_stored.state, place text, pos bigint, id text, most bigint, budget bigint,
                queue text, task text, label text, tenant text
            ),
            lateral (
                select * from (
                    select id, state, place, pos, octet_length(notes) as size,
                        row_number() over (rows unbounded preceding) = q.budget as is_last,
                        (q.state is null or state = q.state) and q.queue in ('', queue) and q.task in ('', task)
                            and q.label in ('', label) and q.tenant in ('', tenant) as fits
                    from duly_stored.walk(q.walk, q.state, q.place, q.pos, q.id, q.budget)
                ) seen
                where fits or is_last limit q.most
            ) j;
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
    if reads ? 'counts' then
        return query
        select null, t.queue, t.task, t.state::text, null, t.jobs, null::bigint, null::bigint, null, null,
            null::bytea, null::bytea, q.part, null::integer, null::integer
        from jsonb_to_recordset(reads -> 'counts') q (part integer), (
            select queue, task, state, sum(jobs)::bigint as jobs from duly_stored.tallies group by queue, task, state
        ) t
        where t.jobs <> 0;
    end if;
end $$;
CREATE FUNCTION duly_stored.record_reply(key text, stamp bigint, expires bigint, count bigint, value bytea, part integer) RETURNS SETOF duly_stored.reply
    LANGUAGE sql IMMUTABLE
    AS $$
    select key, null, null, null, null, count, expires, stamp, null, null, value, null::bytea,
        part, null::integer, null::integer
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
begin
    -- The upper bound is for a clock that has been set back.
    if (select last_value from duly_stored.next_tidy) between began and began + 600000000 then
        return false;
    end if;
    perform duly_stored.end_stranded_sessions();  -- one of them may have the lock
    if not pg_try_advisory_xact_lock(hashtextextended('duly_stored tidy', 0)) then
        return false;
    end if;
    with old as (delete from duly_stored.tallies returning *)
    insert into duly_stored.tallies
    select sum(jobs), state, queue, task from old group by state, queue, task having sum(jobs) <> 0;
    delete from duly_stored.receipts where ctid = any(array(
        select ctid from duly_stored.receipts where seen < now() - interval '2 hours' for update skip locked
    ));
    perform duly_stored.answer_bells(array(select distinct kind from duly_stored.bells));
    ended := extract(epoch from clock_timestamp()) * 1000000;
    perform setval('duly_stored.next_tidy', ended + 50 * greatest(0, ended - began));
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
        where walk = 'lane back' and state = wanted and place = spot and (pos, id collate "POSIX") < (past, past_id)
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
CREATE TABLE duly_stored.keepers (
    due bigint NOT NULL,
    held_until bigint NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C"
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
    task text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='2000');
COPY duly_stored.bells (kind, key) FROM stdin;
audit	~audit:head
unique	unique 1abbb5cbdfdb92c069ec469b5e82c623
audit	~audit:head
audit	~audit:head
forerunners	forerunners:0
audit	~audit:head
unique	unique 1abbb5cbdfdb92c069ec469b5e82c623
signal	signal:84f4aa95719d6187e707651f53e557cf
\.
COPY duly_stored.finished (rank, due, pos, stamp, state, seat, watched, id, place, queue, task, label, tenant, notes, body) FROM stdin;
1930367182000005	9007199254740991	9007199254740991	1842227882358377643	done	\N	f	6dba8a1466dc5e403f7b2d5f	default	default	unique	debounced x		\\x7b2266696e6973686564223a313933303336373136373030303030302c226d65726765645f696e746f223a22366462613861313436366463366534303366376232643566227d	\\x7b2276616c7565223a2278227d
9	9007199254740991	9007199254740991	1620962529588409495	done	\N	f	6dba8a1466dd8e403f7b2d5f	stopped	stopped	fused	member a		\\x7b2266696e6973686564223a313933303336373136373030303030302c226d65726765645f696e746f223a22366462613861313436366465336534303366376232643566222c2272616e6b223a313933303336373136373030303032347d	\\x7b2275736572223a22616461222c226974656d73223a2261227d
10	9007199254740991	9007199254740991	1620962529588409495	done	\N	f	6dba8a1466dd9e403f7b2d5f	stopped	stopped	fused	member b		\\x7b2266696e6973686564223a313933303336373136373030303030302c226d65726765645f696e746f223a22366462613861313436366465336534303366376232643566222c2272616e6b223a313933303336373136373030303032357d	\\x7b2275736572223a22616461222c226974656d73223a2262227d
11	9007199254740991	9007199254740991	1620962529588409495	done	\N	f	6dba8a1466ddae403f7b2d5f	stopped	stopped	fused	member c		\\x7b2266696e6973686564223a313933303336373136373030303030302c226d65726765645f696e746f223a22366462613861313436366465336534303366376232643566222c2272616e6b223a313933303336373136373030303032367d	\\x7b2275736572223a22616461222c226974656d73223a2263227d
1930367167000000	1930453567000000	1930453567000000	1620962529588409497	done	\N	f	6dba8a1466dc0e403f7b2d5f	default	default	plain	forgotten		\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c22726573756c74223a22444f4e45204245464f5245227d	\\x7b2276616c7565223a22646f6e65206265666f7265227d
1930367167000002	9000333528885783	9000333528885783	1620962529588409511	dead	\N	f	6dba8a1466dc2e403f7b2d5f	default	default	broken	broken		\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c226661696c75726573223a5b7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a7b2274797065223a22436f6e6e656374696f6e4572726f72222c226d657373616765223a22222c2274726163656261636b223a2254726163656261636b20286d6f737420726563656e742063616c6c206c617374293a5c6e436f6e6e656374696f6e4572726f725c6e222c2270617468223a226275696c74696e732e436f6e6e656374696f6e4572726f72227d2c22776f726b6572223a22686f73742d32363931372d333866613234222c2273746172746564223a313933303336373136373030303030302c22656e646564223a313933303336373136373030303030307d5d2c22726561736f6e223a224641494c4544222c226772617665223a22363736636134643438663031643366633166663963313732643936613137227d	\\x7b2276616c7565223a2264656164227d
1930367167000000	1930453567000000	1930453567000000	1620962529588409513	done	\N	f	6dba8a1466dd1e403f7b2d5f	default	default	plain		acme	\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c22726573756c74223a2254454e414e542041222c2272616e6b223a313933303336373136373030303031372c226665617475726573223a7b226761746573223a5b225b5b5c2274656e616e745c222c5c226c696e65206f662074656e616e74205c5c5c2261636d655c5c5c2220696e205b5c5c5c2264656661756c745c5c5c225d5c222c66616c73652c302c302c5c2274656e616e74735c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2274656e616e742061227d
1930367167000004	1930453567000000	1930453567000000	1620962529588409519	done	\N	f	6dba8a1466dc4e403f7b2d5f	default	default	unique	lasting		\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c22726573756c74223a22444f4e452c205749544820495453204b45592054414b454e222c226665617475726573223a7b22756e69717565223a7b226b6579223a223032373963323230386663353364646466313534316230323863303834373136222c22756e74696c223a3530302e302c22686f6c6473223a747275657d7d7d	\\x7b2276616c7565223a22646f6e652c207769746820697473206b65792074616b656e227d
1930367167000015	1930453567000000	1930453567000000	1620962529588409525	done	\N	f	6dba8a1466dcfe403f7b2d5f	default	default	rated			\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c22726573756c74223a2241222c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e207374617274732070657220353073206f66207261746564205b616c6c5d5c222c66616c73652c35302e302c312c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2261227d
1930367167000038	1930453567000000	1930453567000000	1620962529588409553	done	\N	f	6dba8a1466de6e403f7b2d5f	default	default	plain			\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c22726573756c74223a2253544550204f46205741495453222c226665617475726573223a7b22706172656e74223a22366462613861313436366464656534303366376232643566222c22756e646f61626c65223a747275657d7d	\\x7b2276616c7565223a2273746570206f66207761697473227d
1930367167000039	1930453567000000	1930453567000000	1620962529588409557	done	\N	f	6dba8a1466de7e403f7b2d5f	default	default	plain			\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136373030303030302c22726573756c74223a2253544550204f4620554e444f4553222c226665617475726573223a7b22706172656e74223a22366462613861313436366464666534303366376232643566222c22756e646f61626c65223a747275657d7d	\\x7b2276616c7565223a2273746570206f6620756e646f6573227d
1930367167000031	1930453569000000	1930453569000000	1842227882358377729	cancelled	\N	f	6dba8a1466ddfe403f7b2d5f	default	default	flow	undoes		\\x7b2273746172746564223a313933303336373136373030303030302c2266696e6973686564223a313933303336373136393030303030302c226665617475726573223a7b22776f726b666c6f77223a66616c73657d7d	\\x7b226b6579223a22756e646f6573227d
1930367174000000	9007199254740991	9007199254740991	1233569547632743523	done	\N	f	6dba8a164f240186da78badf	default	default	keyed	replaced		\\x7b2266696e6973686564223a313933303336373136393030303030302c226d65726765645f696e746f223a22366462613861313634663234313138366461373862616466227d	\\x7b2276616c7565223a227265706c61636564227d
\.
COPY duly_stored.jobs (rank, due, pos, stamp, state, seat, watched, id, place, queue, task, label, tenant, notes, body) FROM stdin;
1930367207000001	1930367207000000	1930367207000000	1842227882358377629	scheduled	\N	f	6dba8a1466dc1e403f7b2d5f		default	plain			\\x	\\x7b2276616c7565223a225a6fc3ab20e280a820f09f93a6205c725c6e5c7530303030227d
1930367212000003	1930367212000000	1930367212000000	1842227882358377633	scheduled	\N	f	6dba8a1466dc3e403f7b2d5f		default	unique	unique		\\x7b226665617475726573223a7b22756e69717565223a7b226b6579223a223639353663373436363563616536626231343564623431363538313838356237222c22686f6c6473223a747275657d7d7d	\\x7b2276616c7565223a226f6e6365227d
1930367182000000	1930367182000000	1930367182000000	1842227882358377643	scheduled	\N	f	6dba8a1466dc6e403f7b2d5f		default	unique	debounced y		\\x7b226665617475726573223a7b22756e69717565223a7b226b6579223a226561326236343238623539626435393431363634306630653231326362353765222c2273696e6365223a313933303336373136373030303030302c226166746572223a22366462613861313436366463356534303366376232643566222c22686f6c6473223a747275657d2c22666f726572756e6e657273223a5b22366462613861313436366463356534303366376232643566225d7d7d	\\x7b2276616c7565223a2279227d
3	1930367167000000	3	1842227882358377647	held	\N	f	6dba8a1466dc9e403f7b2d5f	limit on order of ordered [all]	default	ordered			\\x7b2272616e6b223a2d373037363833323038373734303938332c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2262227d
4	1930367167000000	4	1842227882358377649	held	\N	f	6dba8a1466dcae403f7b2d5f	limit on order of ordered [all]	default	ordered			\\x7b2272616e6b223a2d31363038343033313334323438313937342c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2263227d
5	1930367167000000	5	1842227882358377651	held	\N	f	6dba8a1466dcbe403f7b2d5f	limit on order of ordered [all]	default	ordered			\\x7b2272616e6b223a2d32353039313233303539373232323936352c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2264227d
6	1930367167000000	6	1842227882358377653	held	\N	f	6dba8a1466dcce403f7b2d5f	limit on order of ordered [all]	default	ordered			\\x7b2272616e6b223a2d33343039383432393835313936333935362c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2265227d
7	1930367167000000	7	1842227882358377655	held	\N	f	6dba8a1466dcde403f7b2d5f	limit on order of ordered [all]	default	ordered			\\x7b2272616e6b223a2d34333130353632393130363730343934372c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2266227d
8	1930367167000000	8	1842227882358377657	held	\N	f	6dba8a1466dcee403f7b2d5f	limit on order of ordered [all]	default	ordered			\\x7b2272616e6b223a2d35323131323832383336313434353933382c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2267227d
1930367167000018	1930367167000000	1930367167000018	1842227882358377667	held	\N	f	6dba8a1466dd2e403f7b2d5f	limit on starts per 50s of rated [all]	default	rated			\\x7b226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e207374617274732070657220353073206f66207261746564205b616c6c5d5c222c66616c73652c35302e302c312c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2262227d
1930367167000020	1930367167000000	1930367167000020	1842227882358377671	held	\N	f	6dba8a1466dd4e403f7b2d5f	line of tenant "acme" in ["default"]	default	plain		acme	\\x7b226665617475726573223a7b226761746573223a5b225b5b5c2274656e616e745c222c5c226c696e65206f662074656e616e74205c5c5c2261636d655c5c5c2220696e205b5c5c5c2264656661756c745c5c5c225d5c222c66616c73652c302c302c5c2274656e616e74735c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2274656e616e742062227d
1930367167000021	1930367167000000	1930367167000021	1842227882358377673	held	\N	f	6dba8a1466dd5e403f7b2d5f	limit on starts per 50s of rated [all]	default	rated			\\x7b226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e207374617274732070657220353073206f66207261746564205b616c6c5d5c222c66616c73652c35302e302c312c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2263227d
1930367167000023	1930367167000000	1930367167000023	1842227882358377677	held	\N	f	6dba8a1466dd7e403f7b2d5f	line of tenant "acme" in ["default"]	default	plain		acme	\\x7b226665617475726573223a7b226761746573223a5b225b5b5c2274656e616e745c222c5c226c696e65206f662074656e616e74205c5c5c2261636d655c5c5c2220696e205b5c5c5c2264656661756c745c5c5c225d5c222c66616c73652c302c302c5c2274656e616e74735c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2274656e616e742063227d
12	1930367167000000	12	1842227882358377689	held	\N	f	6dba8a1466ddbe403f7b2d5f	batch of fused dc107a253b28460dbfc8cde843aa646e	stopped	fused	member d		\\x7b2272616e6b223a313933303336373136373030303032372c226665617475726573223a7b226d656d626572223a5b226463313037613235336232383436306462666338636465383433616136343665222c32362c32303030303030305d7d7d	\\x7b2275736572223a22616461222c226974656d73223a2264227d
13	1930367167000000	13	1842227882358377691	held	\N	f	6dba8a1466ddce403f7b2d5f	batch of fused dc107a253b28460dbfc8cde843aa646e	stopped	fused	member e		\\x7b2272616e6b223a313933303336373136373030303032382c226665617475726573223a7b226d656d626572223a5b226463313037613235336232383436306462666338636465383433616136343665222c32362c32303030303030305d7d7d	\\x7b2275736572223a22616461222c226974656d73223a2265227d
1930367167000029	1930367167000000	1930367167000029	1842227882358377693	ready	\N	f	6dba8a1466ddde403f7b2d5f	stopped	stopped	urgent	urgent		\\x7b226665617475726573223a7b22646561646c696e65223a7b226174223a313933303336373137323030303030302c2273696e6365223a313933303336373136373030303030302c2262617365223a302c22757267656e6379223a5b226c696e656172222c302e352c39352c352e302c2264656164225d7d7d7d	\\x7b2276616c7565223a226d6973736564227d
1930367197000036	1930367197000000	1930367197000000	1620962529588409521	scheduled	\N	f	6dba8a1466dc8e403f7b2d5f		default	ordered			\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c226661696c75726573223a5b7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a7b2274797065223a22436f6e6e656374696f6e4572726f72222c226d657373616765223a22222c2274726163656261636b223a2254726163656261636b20286d6f737420726563656e742063616c6c206c617374293a5c6e436f6e6e656374696f6e4572726f725c6e222c2270617468223a226275696c74696e732e436f6e6e656374696f6e4572726f72227d2c22776f726b6572223a22686f73742d32363931372d333866613234222c2273746172746564223a313933303336373136373030303030302c22656e646564223a313933303336373136373030303030307d5d2c226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e206f72646572206f66206f726465726564205b616c6c5d5c222c747275652c302c312c5c225c225d5d222c5b36383133383731393834373130395d5d7d7d	\\x7b2276616c7565223a2261227d
1930367167000019	1930367167000000	1930367167000019	1620962529588409531	held	\N	f	6dba8a1466dd3e403f7b2d5f	breaker bank	default	guarded			\\x7b226665617475726573223a7b22627265616b6572223a5b2262616e6b222c305d2c226761746573223a5b225b5b5c22627265616b65725c222c5c22627265616b65722062616e6b5c222c66616c73652c302c302c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2262227d
1930367167000022	1930367167000000	1930367167000022	1620962529588409537	held	\N	f	6dba8a1466dd6e403f7b2d5f	breaker bank	default	guarded			\\x7b226665617475726573223a7b22627265616b6572223a5b2262616e6b222c305d2c226761746573223a5b225b5b5c22627265616b65725c222c5c22627265616b65722062616e6b5c222c66616c73652c302c302c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2263227d
1930367167000030	1930367167000000	1930367167000030	1620962529588409541	held	\N	f	6dba8a1466ddee403f7b2d5f	workflow flow	default	flow	waits		\\x7b2273746172746564223a313933303336373136373030303030302c22626567756e223a747275652c226665617475726573223a7b22776f726b666c6f77223a747275657d7d	\\x7b226b6579223a227761697473227d
1930367167928589	1930367167928552	1930367167928589	1620962529588409573	held	\N	f	6dba8a1466dd0e403f7b2d5f	breaker bank	default	guarded			\\x7b22617474656d707473223a312c2273746172746564223a313933303336373136373030303030302c226661696c75726573223a5b7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a7b2274797065223a22436f6e6e656374696f6e4572726f72222c226d657373616765223a22222c2274726163656261636b223a2254726163656261636b20286d6f737420726563656e742063616c6c206c617374293a5c6e436f6e6e656374696f6e4572726f725c6e222c2270617468223a226275696c74696e732e436f6e6e656374696f6e4572726f72227d2c22776f726b6572223a22686f73742d32363931372d333866613234222c2273746172746564223a313933303336373136373030303030302c22656e646564223a313933303336373136373030303030307d5d2c226665617475726573223a7b22627265616b6572223a5b2262616e6b222c305d2c226761746573223a5b225b5b5c22627265616b65725c222c5c22627265616b65722062616e6b5c222c66616c73652c302c302c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2261227d
1930367167000033	1930367167000000	1930367167000033	1842227882358377709	held	\N	f	6dba8a1466de1e403f7b2d5f	limit on concurrency of single [all]	single	single			\\x7b226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e20636f6e63757272656e6379206f662073696e676c65205b616c6c5d5c222c66616c73652c302c312c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2262227d
1930367167000034	1930367167000000	1930367167000034	1842227882358377711	held	\N	f	6dba8a1466de2e403f7b2d5f	limit on concurrency of single [all]	single	single			\\x7b226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e20636f6e63757272656e6379206f662073696e676c65205b616c6c5d5c222c66616c73652c302c312c5c225c225d5d222c5b5d5d7d7d	\\x7b2276616c7565223a2263227d
1930367167000035	1930367167000000	1930367167000035	1620962529588409495	ready	\N	f	6dba8a1466de3e403f7b2d5f	stopped	stopped	fused			\\x7b226d657461223a7b226d656d62657273223a5b22366462613861313436366464386534303366376232643566222c22366462613861313436366464396534303366376232643566222c22366462613861313436366464616534303366376232643566225d2c226b6579223a22616461222c22636f756e74223a337d2c226665617475726573223a7b226675736564223a747275652c22666f726572756e6e657273223a5b22366462613861313436366464386534303366376232643566222c22366462613861313436366464396534303366376232643566222c22366462613861313436366464616534303366376232643566225d7d7d	\\x7b2275736572223a22616461222c226974656d73223a5b2261222c2262222c2263225d7d
1930367167000032	1930367167000000	1930367167000032	12346	running	1	f	6dba8a1466de0e403f7b2d5f	lost-worker	single	single			\\x7b226665617475726573223a7b226761746573223a5b225b5b5c226c696d69745c222c5c226c696d6974206f6e20636f6e63757272656e6379206f662073696e676c65205b616c6c5d5c222c66616c73652c302c312c5c225c225d5d222c5b3237363233313134393432353436375d5d7d7d	\\x7b2276616c7565223a2261227d
-7076832085740992	1930367169000000	-7076832085740992	1842227882358377735	ready	\N	f	6dba8a164f240e403f7b2d5f	stopped	stopped	plain			\\x	\\x7b2276616c7565223a227072696f726974792031227d
-79134426123668927	1930367169000000	-79134426123668927	1842227882358377737	ready	\N	f	6dba8a164f241e403f7b2d5f	stopped	stopped	plain			\\x	\\x7b2276616c7565223a227072696f726974792039227d
15	1930367169000000	15	1233569547632743535	held	\N	f	6dba8a164f241186da78badf	unique 1abbb5cbdfdb92c069ec469b5e82c623	default	keyed	retried		\\x7b2272616e6b223a313933303336373136393030303030332c226665617475726573223a7b22756e69717565223a7b226b6579223a223161626262356362646664623932633036396563343639623565383263363233222c2273696e6365223a313933303336373136393030303030302c226166746572223a22366462613861313634663234303138366461373862616466227d2c22666f726572756e6e657273223a5b22366462613861313634663234303138366461373862616466225d7d7d	\\x7b2276616c7565223a2272657472696564227d
\.
COPY duly_stored.keepers (due, held_until, key, kind) FROM stdin;
1930367567000000	0	cron for tick	cron
1930367170750000	0	deadline:1	deadline
1930367187000000	0	batch of fused dc107a253b28460dbfc8cde843aa646e	batch of fused
1930367267000000	0	tenants	tenant
1930367217000000	0	limit on starts per 50s of rated [all]	limit
1930367177000000	0	workflow:6dba8a1466ddee403f7b2d5f	workflow flow 1
1930367237000000	0	breaker bank	breaker
1930367169250000	0	~audit:head	audit
1930367169000000	0	workflow:6dba8a1466ddfe403f7b2d5f	workflow flow 1
\.
COPY duly_stored.messages (id, due, key, body) FROM stdin;
52	1930367170750000	deadline:1	\\x366462613861313436366464646534303366376232643566
54	1930367567000000	cron for tick	\\x7469636b
72	1930367187000000	batch of fused dc107a253b28460dbfc8cde843aa646e	\\x
74	1930367267000000	tenants	\\x6c6f6f6b2061636d65
80	1930367217000000	limit on starts per 50s of rated [all]	\\x6c656674203437353336373835313733313732207374617274
84	1930367237000000	breaker bank	\\x
92	1930367177000000	workflow:6dba8a1466ddee403f7b2d5f	\\x
94	1930367177000000	workflow:6dba8a1466ddfe403f7b2d5f	\\x
96	1930367169250000	~audit:head	\\x5b22222c313933303336373136393030303030302c2271756575652e726573756d6564222c2270726f636573733a686f73742d3236393137222c22222c22222c7b227175657565223a2273696e676c65227d5d
97	1930367169000000	workflow:6dba8a1466ddfe403f7b2d5f	\\x73746f70205b5b5d2c7b227374617465223a2263616e63656c6c6564222c226174223a313933303336373136393030303030302c226a6f62223a22366462613861313436366464666534303366376232643566227d5d
98	1930367169250000	~audit:head	\\x5b22366462613861313436366464666534303366376232643566222c313933303336373136393030303030302c226a6f622e63616e63656c6c6564222c2270726f636573733a686f73742d3236393137222c22666c6f77222c2264656661756c74222c6e756c6c5d
99	1930367169250000	~audit:head	\\x5b22366462613861313634663234306534303366376232643566222c313933303336373136393030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22706c61696e222c2273746f70706564222c6e756c6c5d
100	1930367169250000	~audit:head	\\x5b22366462613861313634663234316534303366376232643566222c313933303336373136393030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22706c61696e222c2273746f70706564222c6e756c6c5d
101	1930367169250000	~audit:head	\\x5b22366462613861313634663234303138366461373862616466222c313933303336373136393030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226b65796564222c2264656661756c74222c6e756c6c5d
102	1930367170000000	unique 1abbb5cbdfdb92c069ec469b5e82c623	\\x
103	1930367169250000	~audit:head	\\x5b22366462613861313634663234313138366461373862616466222c313933303336373136393030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226b65796564222c2264656661756c74222c6e756c6c5d
104	1930367169250000	~audit:head	\\x5b22366462613861313634663234303138366461373862616466222c313933303336373136393030303030302c226a6f622e6d6572676564222c2270726f636573733a686f73742d3236393137222c226b65796564222c2264656661756c74222c7b22696e746f223a22366462613861313634663234313138366461373862616466227d5d
105	1930453569000000	forerunners:0	\\x36646261386131363466323431313836646137386261646620366462613861313634663234303138366461373862616466
106	1930367169250000	~audit:head	\\x5b22366462613861313634663234313138366461373862616466222c313933303336373136393030303030302c226a6f622e63616e63656c6c6564222c2270726f636573733a686f73742d3236393137222c226b65796564222c2264656661756c74222c6e756c6c5d
107	1930367169000000	unique 1abbb5cbdfdb92c069ec469b5e82c623	\\x
108	1930367169250000	~audit:head	\\x5b22366462613861313634663234313138366461373862616466222c313933303336373136393030303030302c226a6f622e72657669766564222c2270726f636573733a686f73742d3236393137222c226b65796564222c2264656661756c74222c6e756c6c5d
109	1930367169000000	signal:84f4aa95719d6187e707651f53e557cf	\\x5b2273656e74222c2273746f726564222c3630343830303030303030305d
\.
COPY duly_stored.migrations (number, applied) FROM stdin;
1	2027-01-04 14:48:44.898212+00
\.
COPY duly_stored.receipts (era, sequence, seen, sender, refusals) FROM stdin;
0	57	2027-01-04 14:48:45.0132+00	430fb89041b0a8699ca90376	\N
0	1	2027-01-04 14:48:45.020712+00	000000000000000000000000	\N
0	62	2027-01-04 14:48:45.033679+00	d9682ac0da6ccbd1f842348c	\N
0	11	2027-01-04 14:48:45.059959+00	6fd344e7bc53d251947d1da0	\N
\.
COPY duly_stored.records (stamp, expires, count, key, value) FROM stdin;
1842227882358377633	9007199254740991	0	unique:6956c74665cae6bb145db416581885b7	\\x366462613861313436366463336534303366376232643566
1842227882358377635	1930367667000000	0	unique:0279c2208fc53dddf1541b028c084716	\\x366462613861313436366463346534303366376232643566
1842227882358377643	9007199254740991	0	unique:ea2b6428b59bd59416640f0e212cb57e	\\x366462613861313436366463366534303366376232643566
1842227882358377679	9007199254740991	0	tenant override vip	\\x7b226669656c6473223a7b2272617465223a6e756c6c7d7d
1842227882358377681	9007199254740991	0	pause:stopped	\\x
1842227882358377697	9007199254740991	0	schedule:tick	\\x7b2272756c65223a7b2274696d696e67223a7b226576657279223a3430303030303030307d2c227461736b223a227469636b222c2276657273696f6e223a312c22626f6479223a2265794a32595778315a534936496e52705932736966513d3d222c226d657461223a22626e567362413d3d227d2c226e657874223a313933303336373536373030303030302c22616c61726d223a313933303336373536373030303030307d
1620962529588409489	1930370767000000	0	repertoire 96717db82cfbd8abde6cbcce76071d44	\\x7b2266696e64735f6d6f7265223a66616c73652c22717565756573223a5b2264656661756c74222c2273696e676c65222c2273746f70706564225d2c227461736b73223a7b2262726f6b656e223a312c22666c6f77223a312c226675736564223a312c2267756172646564223a312c226b65796564223a312c226f726465726564223a312c22706c61696e223a312c227261746564223a312c2273696e676c65223a312c227469636b223a312c22756e646f223a312c22756e69717565223a312c22757267656e74223a317d7d
1620962529588409489	1930370767000000	0	repertoire of host-26917-38fa24	\\x3936373137646238326366626438616264653663626363653736303731643434
1620962529588409491	1930971967000000	0	signal:973c2bd6fe7d6e13a2fa8d7322743979:06dba8a1466dc0000000000000003a	\\x226561726c7922
1620962529588409493	9007199254740991	0	limit on concurrency of single [all]	\\x95cf0000fb3b1389933b0101a673696e676c6581cf0000042feafe06b8ce08000000
1620962529588409493	9007199254740991	0	limit on order of ordered [all]	\\x95cf00003df8c83122c50101a76f72646572656481cf0000010869bc8d61cd0200
1620962529588409495	9007199254740991	0	batch of fused dc107a253b28460dbfc8cde843aa646e	\\x5b322c313933303336373138373030303030305d
1620962529588409501	9007199254740991	0	limit on starts per 50s of rated [all]	\\x95cf00002b3c0531aab40101a5726174656481cf000000b8778da0b6cd1000
1620962529588409557	9007199254740991	0	workflow:6dba8a1466ddfe403f7b2d5f	\\x7b2273746172746564223a313933303336373136373030303030302c22746f6b656e223a22363230316635393735666332222c227374657073223a322c2272656163686564223a327d
1620962529588409511	9007199254740991	0	dead job 676ca4d48f01d3fc 1ff9c172d96a17 6dba8a1466dc2e403f7b2d5f	\\x
1620962529588409511	9007199254740991	1	dead group 676ca4d48f01d3fc	\\x
1233569547632743531	1930453200000000	0	history:day:1930366800	\\x7b2264656661756c74223a5b362c322c312c392c302c305d7d
1620962529588409517	9007199254740991	0	tenant account acme	\\x95c00081ab5b2264656661756c74225d9300ce000aff50a09192cf0006dba8a1466dc001cf0006dba8a73c4ec0
1620962529588409517	9007199254740991	0	tenants	\\x9281ab5b2264656661756c74225d9b0101c0000100810001cf0006dba8a1466dc0cb0000000000000000000003
1620962529588409577	9007199254740991	0	breaker bank	\\x7b2273657269616c223a313933303336373136373030303030312c22706f736974696f6e223a226f70656e222c2273696e6365223a313933303336373136373030303030302c227465726d73223a5b312c33303030303030302c37303030303030302c312c66616c73655d2c226661696c75726573223a5b5d2c22616c61726d223a313933303336373233373030303030302c22706173736564223a302c2270726f626573223a7b7d2c226c6173745f7469636b6574223a307d
1233569547632743531	1930370760000000	0	history:hour:1930367160	\\x7b2264656661756c74223a5b362c322c312c392c302c305d7d
1233569547632743531	1933823169000000	0	history:totals	\\x7b2264656661756c745c74706c61696e223a5b313933303336373136392c5b7b22646f6e65223a347d2c5b302c5b342c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b342c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c7462726f6b656e223a5b313933303336373136392c5b7b2264656164223a317d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c74756e69717565223a5b313933303336373136392c5b7b22646f6e65223a317d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c746f726465726564223a5b313933303336373136392c5b7b227265747279223a317d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c747261746564223a5b313933303336373136392c5b7b22646f6e65223a317d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c7467756172646564223a5b313933303336373136392c5b7b227265747279223a317d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b312c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c74666c6f77223a5b313933303336373136392c5b7b2263616e63656c223a317d2c5b302c5b302c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b302c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d2c2264656661756c745c746b65796564223a5b313933303336373136392c5b7b2263616e63656c223a317d2c5b302c5b302c302c302c302c302c302c302c302c302c302c302c302c305d5d2c5b302c5b302c302c302c302c302c302c302c302c302c302c302c302c305d5d5d5d7d
1620962529588409547	9007199254740991	0	step:6dba8a1466ddee403f7b2d5f:00000000	\\x7b226b696e64223a2272756e222c22626567616e223a313933303336373136373030303030302c226e616d65223a22706c61696e222c226d61726b223a223836383261343163393334376162326230333230323364653532623234643635222c226a6f62223a22366462613861313436366465366534303366376232643566222c22756e646f223a7b227461736b223a22756e646f222c2276657273696f6e223a312c22626f6479223a7b2276616c7565223a227761697473227d2c227175657565223a2264656661756c74227d7d
1620962529588409553	9007199254740991	0	workflow:6dba8a1466ddee403f7b2d5f	\\x7b2273746172746564223a313933303336373136373030303030302c22746f6b656e223a22313562306532646334333739222c227374657073223a322c2272656163686564223a327d
1842227882358377729	1930367229000000	0	step:6dba8a1466ddfe403f7b2d5f:stop	\\x
1620962529588409549	9007199254740991	0	step:6dba8a1466ddfe403f7b2d5f:00000000	\\x7b226b696e64223a2272756e222c22626567616e223a313933303336373136373030303030302c226e616d65223a22706c61696e222c226d61726b223a223639646630333964316230343230323266613537616363633965633365363866222c226a6f62223a22366462613861313436366465376534303366376232643566222c22756e646f223a7b227461736b223a22756e646f222c2276657273696f6e223a312c22626f6479223a7b2276616c7565223a22756e646f6573227d2c227175657565223a2264656661756c74227d7d
1620962529588409553	9007199254740991	0	step:6dba8a1466ddee403f7b2d5f:00000000:0	\\x7b227374617465223a22646f6e65222c226174223a313933303336373136373030303030302c226a6f62223a22366462613861313436366465366534303366376232643566222c22726573756c74223a2253544550204f46205741495453227d
1620962529588409553	9007199254740991	0	step:6dba8a1466ddee403f7b2d5f:00000001	\\x7b226b696e64223a22736c656570222c22626567616e223a313933303336373136373030303030302c22647565223a313933303336373137373030303030307d
1620962529588409557	9007199254740991	0	step:6dba8a1466ddfe403f7b2d5f:00000000:0	\\x7b227374617465223a22646f6e65222c226174223a313933303336373136373030303030302c226a6f62223a22366462613861313436366465376534303366376232643566222c22726573756c74223a2253544550204f4620554e444f4553227d
1620962529588409557	9007199254740991	0	step:6dba8a1466ddfe403f7b2d5f:00000001	\\x7b226b696e64223a22736c656570222c22626567616e223a313933303336373136373030303030302c22647565223a313933303336373137373030303030307d
1620962529588409567	9007199254740991	0	~audit:block:ffffffffffffe	\\x303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030303030300a31206532653364663831205b22366462613861313436366463306534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22706c61696e222c2264656661756c74222c6e756c6c5d0a32203031653465386665205b22366462613861313436366463316534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22706c61696e222c2264656661756c74222c6e756c6c5d0a33206566383936333065205b22366462613861313436366463326534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c2262726f6b656e222c2264656661756c74222c6e756c6c5d0a34206262373561663865205b22366462613861313436366463336534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22756e69717565222c2264656661756c74222c6e756c6c5d0a35203937363862373862205b22366462613861313436366463346534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22756e69717565222c2264656661756c74222c6e756c6c5d0a36203537333164633131205b22366462613861313436366463356534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22756e69717565222c2264656661756c74222c6e756c6c5d0a37206363616236366665205b22366462613861313436366463366534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22756e69717565222c2264656661756c74222c6e756c6c5d0a38203138663862316430205b22366462613861313436366463356534303366376232643566222c313933303336373136373030303030302c226a6f622e6d6572676564222c2270726f636573733a686f73742d3236393137222c22756e69717565222c2264656661756c74222c7b22696e746f223a22366462613861313436366463366534303366376232643566227d5d0a39203834643838386362205b22366462613861313436366463386534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3130203934633261626661205b22366462613861313436366463396534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3131203133366535656535205b22366462613861313436366463616534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3132203233343033626236205b22366462613861313436366463626534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3133203333356131383837205b22366462613861313436366463636534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3134203433316366313130205b22366462613861313436366463646534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3135203533303664323231205b22366462613861313436366463656534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226f726465726564222c2264656661756c74222c6e756c6c5d0a3136203838313764316462205b22366462613861313436366463666534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c227261746564222c2264656661756c74222c6e756c6c5d0a3137206333633932306439205b22366462613861313436366464306534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c2267756172646564222c2264656661756c74222c6e756c6c5d0a3138203264663966306662205b22366462613861313436366464316534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3139203663303034363361205b22366462613861313436366464326534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c227261746564222c2264656661756c74222c6e756c6c5d0a3230206633653734353861205b22366462613861313436366464336534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c2267756172646564222c2264656661756c74222c6e756c6c5d0a3231206634303031366661205b22366462613861313436366464346534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3232206138383663383834205b22366462613861313436366464356534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c227261746564222c2264656661756c74222c6e756c6c5d0a3233206133393565613766205b22366462613861313436366464366534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c2267756172646564222c2264656661756c74222c6e756c6c5d0a3234203061373834393361205b22366462613861313436366464376534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3235203734653631313539205b22222c313933303336373136373030303030302c2274656e616e742e6f76657272696464656e222c2270726f636573733a686f73742d3236393137222c22222c22222c7b2274656e616e74223a22766970222c2274696572223a6e756c6c2c227465726d73223a7b2272617465223a6e756c6c7d7d5d0a3236206133366562376130205b22222c313933303336373136373030303030302c2271756575652e706175736564222c2270726f636573733a686f73742d3236393137222c22222c22222c7b227175657565223a2273746f70706564227d5d0a3237206537383336316131205b22366462613861313436366464386534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226675736564222c2273746f70706564222c6e756c6c5d0a3238203034383435366465205b22366462613861313436366464396534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226675736564222c2273746f70706564222c6e756c6c5d0a3239203833386461616238205b22366462613861313436366464616534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226675736564222c2273746f70706564222c6e756c6c5d0a3330203764663566353738205b22366462613861313436366464626534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226675736564222c2273746f70706564222c6e756c6c5d0a3331203965663263323037205b22366462613861313436366464636534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226675736564222c2273746f70706564222c6e756c6c5d0a3332203130626461643137205b22366462613861313436366464646534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22757267656e74222c2273746f70706564222c6e756c6c5d0a3333203636663361373561205b22222c313933303336373136373030303030302c227363686564756c652e6164646564222c2270726f636573733a686f73742d3236393137222c22222c22222c7b227363686564756c65223a227469636b222c227461736b223a227469636b227d5d0a3334203134313336646638205b22366462613861313436366464656534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22666c6f77222c2264656661756c74222c6e756c6c5d0a3335206238353764623630205b22366462613861313436366464666534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22666c6f77222c2264656661756c74222c6e756c6c5d0a3336203535386435336436205b22222c313933303336373136373030303030302c2271756575652e706175736564222c2270726f636573733a686f73742d3236393137222c22222c22222c7b227175657565223a2273696e676c65227d5d0a3337203338353062326239205b22366462613861313436366465306534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c2273696e676c65222c2273696e676c65222c6e756c6c5d0a3338206462353738356336205b22366462613861313436366465316534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c2273696e676c65222c2273696e676c65222c6e756c6c5d0a3339203235326664613036205b22366462613861313436366465326534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c2273696e676c65222c2273696e676c65222c6e756c6c5d0a3430206163356666373037205b22366462613861313436366465336534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c226675736564222c2273746f70706564222c6e756c6c5d0a3431206661656135326335205b22366462613861313436366464386534303366376232643566222c313933303336373136373030303030302c226a6f622e6d6572676564222c2270726f636573733a686f73742d3236393137222c226675736564222c2273746f70706564222c7b22696e746f223a22366462613861313436366465336534303366376232643566227d5d0a3432203930363830343862205b22366462613861313436366464396534303366376232643566222c313933303336373136373030303030302c226a6f622e6d6572676564222c2270726f636573733a686f73742d3236393137222c226675736564222c2273746f70706564222c7b22696e746f223a22366462613861313436366465336534303366376232643566227d5d0a3433203136343932663438205b22366462613861313436366464616534303366376232643566222c313933303336373136373030303030302c226a6f622e6d6572676564222c2270726f636573733a686f73742d3236393137222c226675736564222c2273746f70706564222c7b22696e746f223a22366462613861313436366465336534303366376232643566227d5d0a3434206563636330303238205b22366462613861313436366463306534303366376232643566222c313933303336373136373030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3236393137222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3435206332306632396534205b22366462613861313436366463326534303366376232643566222c313933303336373136373030303030302c226a6f622e64656164222c2270726f636573733a686f73742d3236393137222c2262726f6b656e222c2264656661756c74222c7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a22436f6e6e656374696f6e4572726f72227d5d0a3436203831363938623863205b22366462613861313436366464316534303366376232643566222c313933303336373136373030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3236393137222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3437203535386364616531205b22366462613861313436366463346534303366376232643566222c313933303336373136373030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3236393137222c22756e69717565222c2264656661756c74222c6e756c6c5d0a3438206635333963386463205b22366462613861313436366463386534303366376232643566222c313933303336373136373030303030302c226a6f622e7265747279696e67222c2270726f636573733a686f73742d3236393137222c226f726465726564222c2264656661756c74222c7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a22436f6e6e656374696f6e4572726f72227d5d0a3439206433323437336362205b22366462613861313436366463666534303366376232643566222c313933303336373136373030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3236393137222c227261746564222c2264656661756c74222c6e756c6c5d0a3530206531316436363261205b22366462613861313436366464306534303366376232643566222c313933303336373136373030303030302c226a6f622e7265747279696e67222c2270726f636573733a686f73742d3236393137222c2267756172646564222c2264656661756c74222c7b22617474656d7074223a312c22726561736f6e223a224641494c4544222c226572726f72223a22436f6e6e656374696f6e4572726f72227d5d0a3531203239323631356466205b22366462613861313436366465366534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3532206361323132326130205b22366462613861313436366465376534303366376232643566222c313933303336373136373030303030302c226a6f622e656e717565756564222c2270726f636573733a686f73742d3236393137222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3533203566376132343663205b22366462613861313436366465366534303366376232643566222c313933303336373136373030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3236393137222c22706c61696e222c2264656661756c74222c6e756c6c5d0a3534206335636531363036205b22366462613861313436366465376534303366376232643566222c313933303336373136373030303030302c226a6f622e646f6e65222c2270726f636573733a686f73742d3236393137222c22706c61696e222c2264656661756c74222c6e756c6c5d
1620962529588409567	9007199254740991	0	~audit:jobs:6dba8a14:ffffffffffffe	\\x
1620962529588409567	9007199254740991	0	~audit:head	\\x7b226c617374223a35342c2268617368223a2233386337373062653565306537306362613461353439363863353566326530383133376663333865613065636336393639366330313765326662363264663234222c226669727374223a312c227072756e655f6174223a313933303336373232373235303030307d
\.
COPY duly_stored.tallies (jobs, state, queue, task) FROM stdin;
1	ready	stopped	fused
2	scheduled	default	unique
1	scheduled	default	plain
1	cancelled	default	flow
6	held	default	ordered
1	scheduled	default	keyed
2	done	default	unique
2	held	default	rated
1	running	single	single
2	held	single	single
1	held	default	flow
1	done	default	rated
1	scheduled	default	ordered
3	held	default	guarded
2	held	stopped	fused
1	dead	default	broken
3	done	stopped	fused
2	held	default	plain
2	ready	stopped	plain
4	done	default	plain
1	ready	stopped	urgent
1	held	default	keyed
-1	scheduled	default	keyed
-1	held	default	keyed
1	done	default	keyed
1	scheduled	default	keyed
-1	scheduled	default	keyed
1	cancelled	default	keyed
-1	cancelled	default	keyed
1	held	default	keyed
\.
SELECT pg_catalog.setval('duly_stored.arrivals', 15, true);
SELECT pg_catalog.setval('duly_stored.messages_id_seq', 109, true);
SELECT pg_catalog.setval('duly_stored.next_tidy', 1799074125198710, true);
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
ALTER TABLE ONLY duly_stored.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (sender, era);
ALTER TABLE ONLY duly_stored.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (key);
CREATE INDEX bells_by_kind ON duly_stored.bells USING btree (kind);
CREATE INDEX finished_by_label ON duly_stored.finished USING btree (label, id COLLATE "POSIX") WHERE (label <> ''::text);
CREATE INDEX finished_by_lane ON duly_stored.finished USING btree (state, place, pos, id COLLATE "POSIX") WITH (deduplicate_items=off);
CREATE INDEX finished_by_tenant ON duly_stored.finished USING btree (tenant, id COLLATE "POSIX") WHERE (tenant <> ''::text);
CREATE INDEX jobs_by_label ON duly_stored.jobs USING btree (label, id COLLATE "POSIX") WHERE (label <> ''::text);
CREATE INDEX jobs_by_lane ON duly_stored.jobs USING btree (state, place, pos, id COLLATE "POSIX") WITH (deduplicate_items=off);
CREATE INDEX jobs_by_tenant ON duly_stored.jobs USING btree (tenant, id COLLATE "POSIX") WHERE (tenant <> ''::text);
CREATE INDEX keepers_by_due ON duly_stored.keepers USING btree (kind, due);
CREATE INDEX messages_by_keeper ON duly_stored.messages USING btree (key, due, ((id + 0)));
CREATE INDEX records_by_expiry ON duly_stored.records USING btree (expires) WHERE (expires < '9007199254740991'::bigint);
