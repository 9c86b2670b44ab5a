-- A message is never lost from sight: it commits with a bell, and a bell is deleted only under the lock on its keeper's
-- row, by a transaction that then reads that keeper's messages afresh. Whoever takes the lock next sees them too.

-- Sets these keepers' `due` from their messages, and drops those that have none. The caller has locked them.
create or replace function $ns.reschedule(keys text[], release boolean) returns boolean language plpgsql as $$
begin
    with next as materialized (
        select k as key, (select due from $ns.messages where key = k order by due limit 1) as due from unnest(keys) k
    ), idle as (
        delete from $ns.keepers k using next where k.key between next.key and next.key and next.due is null
    )
    update $ns.keepers k set due = next.due, held_until = case when release then 0 else k.held_until end
    from next where k.key between next.key and next.key and next.due is not null and (release or k.due <> next.due);
    return true;
end $$;

-- Turns bells into rows of `keepers`. It waits for nobody: what is locked keeps its bell for next time.
create or replace function $ns.answer_bells(kinds text[]) returns boolean language plpgsql as $$
declare
    kind_now text;
    keys text[];
begin
    for kind_now in select k from unnest(kinds) k where (select true from $ns.bells where kind = k limit 1) loop
        -- Only the holder of this lock adds keepers of the kind, so the insert meets no other.
        continue when not pg_try_advisory_xact_lock(hashtextextended('$ns bells ' || kind_now, 0));
        with rung as (
            select key, array_agg(ctid) as bells
            from (select ctid, key from $ns.bells where kind = kind_now limit 20000) b group by key
        ), seen as materialized (
            select key, bells, (select true from $ns.keepers where key = rung.key) as known from rung
        ), mine as materialized (
            select * from seen
            where known is null or (select true from $ns.keepers where key = seen.key for update skip locked)
        ), added as (
            insert into $ns.keepers select 9007199254740991, 0, key, kind_now from mine where known is null
        ), answered as (
            delete from $ns.bells where ctid = any(array(select unnest(bells) from mine))
        )
        select array_agg(key) into keys from mine;
        perform $ns.reschedule(keys, false);
    end loop;
    return true;
end $$;

-- A keeper's due messages, as many as one inbox holds.
create or replace function $ns.inbox(keeper text, now bigint, budget bigint)
returns table (id bigint, due bigint, body bytea) language sql stable as $$
    select id, due, body from (
        select *, sum(octet_length(body)) over (rows unbounded preceding) - octet_length(body) as bytes_before
        from (select id, due, body from $ns.messages where key = keeper and due <= now order by due, id + 0 limit 1000) m
    ) sized
    where bytes_before < budget
$$;

create or replace function $ns.claim_keepers(
    holder text, kinds text[], wanted integer, hold bigint, now bigint, new_stamp bigint, patience text, budget bigint
) returns setof $ns.reply language plpgsql as $$
declare
    keys text[];
    locked text[];
begin
    perform $ns.answer_bells(kinds);
    keys := array(
        select k.key from unnest(kinds) wanted_kind, lateral (
            select key, due from $ns.keepers where kind = wanted_kind and due <= now and held_until <= now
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
                        + coalesce((select octet_length(value) from $ns.records where key = k and expires > now), 0)
                    from $ns.inbox(k, now, budget)
                ) sizes (size)
            ) sized
            where bytes_before < budget
        );
    end if;
    while cardinality(keys) > 0 loop
        begin
            perform set_config('lock_timeout', patience, true);
            insert into $ns.records as r select new_stamp, 9007199254740991, 0, k, '' from unnest(keys) k
            order by k collate "C"
            on conflict (key) do update set stamp = new_stamp, expires = excluded.expires,
                count = case when r.expires > now then r.count else 0 end,
                value = case when r.expires > now then r.value else '' end;
            perform set_config('lock_timeout', '2s', true);
            exit;
        exception when lock_not_available or deadlock_detected then
            locked := array(select $ns.locked_names(keys, false));
            perform set_config('lock_timeout', '2s', true);
            keys := array(select k from unnest(keys) k where k <> all(locked));
        end;
    end loop;
    if cardinality(keys) = 0 then
        return;
    end if;

    return query
    with held as (
        update $ns.keepers k set held_until = now + hold, held_by = holder
        from unnest(keys) taken where k.key between taken and taken
        returning k.key, k.kind
    )
    select r.key, held.kind, null, null, null, r.count, r.expires, r.stamp, null, null, r.value, null::bytea,
        -3, null::integer, null::integer
    from held, lateral (select * from $ns.records where key = held.key limit 1) r;

    return query
    select k, null, null, null, null, m.id, m.due, null::bigint, null, null, null::bytea, m.body,
        -4, null::integer, null::integer
    from unnest(keys) k, $ns.inbox(k, now, budget) m;
end $$;

-- When a keeper of these kinds can next be claimed; null if none has a message.
create or replace function $ns.next_keeper(kinds text[], now bigint) returns bigint language plpgsql as $$
begin
    return (
        select min(least(
            free.due,
            (
                select min(greatest(due, held_until)) from $ns.keepers
                where kind = k and due < coalesce(free.due, 9007199254740991)
            ),
            (select now from $ns.bells where kind = k limit 1)
        ))
        from unnest(kinds) k left join lateral (
            select due from $ns.keepers where kind = k and held_until <= now order by due limit 1
        ) free on true
    );
end $$;
