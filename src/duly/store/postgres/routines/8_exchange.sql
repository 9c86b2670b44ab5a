-- Each argument has the payloads for one channel, with carriage returns between them.
-- A NOTIFY that finds the server's queue full fails the whole commit. Notifications only save time, so none is sent then.
create or replace function $ns.announce_anywhere(work text, results text) returns boolean language plpgsql
set enable_seqscan = off
set enable_bitmapscan = off
as $$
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
            select key into waiter from $ns.records where key > next_group and key < 'waiter;' order by key limit 1;
            exit when not found;
            channels := channels || ('duly waiter ' || split_part(waiter, ':', 4));
            next_group := 'waiter:' || split_part(waiter, ':', 2) || ';';
        end loop;
        -- With no waiter, all are notified too: one may come before a caller's transaction commits.
        foreach channel in array coalesce(channels, '{$ns.all}') || '$ns.work'::text loop
            foreach payload in array string_to_array(work, E'\r') loop
                done := pg_notify(channel, payload) is null;
            end loop;
        end loop;
    end if;
    if results is not null then
        foreach payload in array string_to_array(results, E'\r') loop
            done := pg_notify('$ns.results', payload) is null;
        end loop;
    end if;
    return true;
end $$;

-- For an exchange that does not simply follow its sender's last. Returns the receipt of that exchange or a later one;
-- if there is none, it writes one and returns null.
create or replace function $ns.find_receipt(sender_id text, number bigint) returns $ns.receipts language plpgsql as $$
declare
    last $ns.receipts;
begin
    if current_setting('transaction_isolation') <> 'read committed' then  -- the next connection will allow for it
        raise 'the default isolation level has changed' using errcode = 'serialization_failure';
    end if;
    perform pg_advisory_xact_lock(hashtextextended('$ns sender ' || sender_id, 0));
    select * into last from $ns.receipts where sender = sender_id order by era desc limit 1 for update;
    if last.sequence >= number then
        return last;
    end if;
    delete from $ns.receipts where sender = sender_id and era = last.era;
    insert into $ns.receipts values (number >> 8, number, now(), sender_id, null);
    return null;
end $$;

-- One exchange. `sender_id` is null inside a caller's transaction, which keeps no receipt and waits for locks.
-- `patience` is how long the writes wait for a lock.
--
-- A session plans each query once, and a queue's tables go from empty to millions of rows and back between one ANALYZE
-- and the next. So the settings leave the planner no choice that depends on statistics. They end with the call.
-- Each costs microseconds, so a session that is duly's alone makes them once, and calls a copy without them: see
-- `tune_session` in statements.sql.
--
-- Each condition that is tested costs about a microsecond, so they are nested to let a small exchange pass few.
create or replace function $ns.exchange_anywhere(
    sender_id text, number bigint, new_stamp bigint, clock bigint, patience text,
    inserts text, lowest_id text, moves text, edits text, posts text, acks text, arrival_count integer, blob bytea,
    prune integer, holder text, lanes text, wanted integer, kinds text, keepers integer, hold bigint,
    reads text, budget bigint, wake text
) returns setof $ns.reply language plpgsql
set plan_cache_mode = force_generic_plan
set enable_seqscan = off
set enable_bitmapscan = off
set enable_indexonlyscan = off
set enable_hashjoin = off
set enable_mergejoin = off
set enable_hashagg = off
set jit = off
set lock_timeout = '2s'
as $$
declare
    now bigint := coalesce(clock, (date_part('epoch', clock_timestamp()) * 1000000)::bigint);
    earlier $ns.receipts;
    untidy boolean;
    arrivals bigint[];
    refused $ns.reply[];
    newly_refused $ns.reply[];
    fruitless integer;
    ended text[];
    summary $ns.reply;
    claim_rows integer := 0;
    done boolean;  -- an assignment calls a function without starting the executor, as PERFORM would
begin
    $advance_receipt;
    if not found and sender_id is not null then
        earlier := $ns.find_receipt(sender_id, number);
        untidy := true;
        if earlier.sequence is not null then
            if earlier.sequence = number then
                return query
                select * from $ns.refusals_within(earlier.refusals, budget)
                union all
                select * from $ns.claimed_before(holder, new_stamp + 1, budget);
            end if;
            summary.part := -2;
            summary.stamp := now;
            summary.due := case when holder is not null then now end;
            return next summary;
            return query select * from $ns.read(reads::jsonb, now, budget);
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
                    done := $ns.edit_records(edits, blob, now, new_stamp);
                end if;
                if arrival_count > 0 then
                    arrivals := array(select nextval('$ns.arrivals') from generate_series(1, arrival_count));
                end if;
                if moves is not null then
                    ended := $ns.move_jobs(moves, blob, now, new_stamp, arrivals, sender_id is null);
                end if;
                if posts is not null then
                    done := $ns.post_messages(posts, blob, now);
                end if;
                if acks is not null then
                    done := $ns.ack_messages(acks);
                end if;
            end if;
            if inserts is not null then
                done := $ns.insert_jobs(inserts, lowest_id, blob, now, new_stamp, arrivals);
            end if;
            exit;
        exception
            when sqlstate 'DU001' or unique_violation then
                newly_refused := $ns.failed_guards(inserts, moves, edits, now);
            when lock_not_available or deadlock_detected then
                if sender_id is null then
                    raise;
                end if;
                newly_refused := $ns.busy_changes(inserts, moves, edits, acks);
        end;
        ended := null;
        if cardinality(newly_refused) > 0 then
            refused := refused || newly_refused;
            inserts := $ns.groups_without(inserts, newly_refused);
            moves := $ns.groups_without(moves, newly_refused);
            edits := $ns.without(edits, newly_refused);
            posts := $ns.without(posts, newly_refused);
            acks := $ns.without(acks, newly_refused);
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
            update $ns.receipts set refusals = refused where sender = sender_id and era = number >> 8;
            return query select * from $ns.refusals_within(refused, case when sender_id is not null then budget end);
        end if;
        if sender_id is null then
            done := $ns.announce_anywhere(wake, array_to_string(ended, E'\r'));
        elsif cardinality(ended) > 0 then
            return query select r.* from unnest(ended) e, $ns.record_reply(e, null, null, null, null, -5) r;
        end if;

        if prune is not null then
            summary.rank := $ns.prune(prune, now);
        end if;
        if holder is not null then
            summary := $ns.promote(summary, now, new_stamp + 1);
        end if;
        if lanes is not null then
            return query select * from $ns.claim_jobs(lanes, wanted, holder, now, new_stamp + 1, budget);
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
                next_keeper bigint := $ns.next_keeper(kind_list, now);
            begin
                if next_keeper <= now then
                    return query select * from $ns.claim_keepers(
                        holder, kind_list, keepers, hold, now, new_stamp + 1, patience, budget
                    );
                    next_keeper := $ns.next_keeper(kind_list, now);
                end if;
                summary.due := least(summary.due, next_keeper);
            end;
        end if;

        if reads is not null then
            declare
                asked jsonb := reads;
            begin
                if asked ? 'watch' then
                    done := $ns.watch(array(select jsonb_array_elements_text(asked -> 'watch')), patience);
                end if;
                return query select * from $ns.read(asked, now, budget);
            end;
        end if;
        if sender_id is not null and (untidy or prune is not null) then
            done := $ns.tidy();
        end if;
    end if;

    summary.part := -2;
    summary.stamp := now;
    return next summary;
end $$;
