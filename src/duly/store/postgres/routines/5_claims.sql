-- Makes due jobs ready. Returns the exchange's summary with their queues, and with when the next job is due.
create or replace function $ns.promote(summary $ns.reply, now bigint, new_stamp bigint)
returns $ns.reply language plpgsql as $$
declare
    earliest bigint;
begin
    select pos into earliest from $ns.jobs where state = 'scheduled' and place = '' order by pos limit 1;
    if earliest <= now then
        with promoted as (
            update $ns.jobs set state = 'ready', place = queue, pos = rank, stamp = new_stamp
            where ctid = any(array(
                select ctid from $ns.jobs where state = 'scheduled' and place = '' and pos between earliest and now
                order by pos, id collate "POSIX" limit 1000 for update skip locked
            ))
            returning queue, task
        ), tallied as (
            insert into $ns.tallies
            select sign * jobs, state, queue, task
            from (select count(*) as jobs, queue, task from promoted group by queue, task) groups,
                (values (-1, 'scheduled'::$ns.state), (1, 'ready')) side (sign, state)
        )
        select string_agg(distinct queue, E'\t') into summary.queue from promoted;
        select pos into earliest from $ns.jobs where state = 'scheduled' and place = '' and pos >= earliest
        order by pos limit 1;
    end if;
    summary.due := earliest;
    return summary;
end $$;

-- The claimed jobs come packed, in one row for each lane, queue and task: a row for each job would be copied three
-- times on its way out. Then one row (part -9) says how long it took to find the lanes' heads, and whether jobs remain.
create or replace function $ns.claim_jobs(
    lanes text, wanted integer, holder text, now bigint, new_stamp bigint, budget bigint
) returns setof $ns.reply language plpgsql set enable_hashagg = on as $$
declare
    began timestamptz := clock_timestamp();
    numbers integer[];
    states $ns.state[];
    places text[];
    heads bigint[];
    seats jsonb;
    picked record;
    addresses tid[];
    summary $ns.reply;
begin
    select array_agg(number - 1), array_agg(state), array_agg(place), array_agg(head)
    into numbers, states, places, heads
    from (
        select l.number, l.state, l.place, first.pos as head
        from (select row_number() over () as number, * from $ns.lanes(lanes)) l, lateral (
            select pos from $ns.jobs
            where state = l.state and place = l.place and pos >= l.floor
                and (l.unless = '' or (select true from $ns.records where key = l.unless and expires > now) is null)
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
                    from $ns.jobs where state = l.state and place = l.place and pos >= l.head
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
                insert into $ns.tallies
                select -jobs, was, queue, task from groups union all select jobs, 'running', queue, task from groups
            )
            table groups
        loop
            addresses := addresses || picked.addresses;
            return next (
                picked.ids, picked.queue, picked.task, null, null, null, null, null, picked.labels, picked.tenants,
                picked.figures, picked.bytes, -1, picked.number, null
            )::$ns.reply;
        end loop;

        -- A job's seat is the number of its lane, by which a resent claim is put in the same order.
        if cardinality(numbers) > 1 then
            select jsonb_object_agg(state::text || place, number) into seats
            from unnest(numbers, states, places) l (number, state, place);
        end if;
        update $ns.jobs set state = 'running', place = holder, stamp = new_stamp,
            seat = case when seats is not null then (seats ->> (state::text || place))::integer end
        where ctid = any(addresses);

        -- From the tail, so as not to walk over the jobs just claimed.
        select count(*) into summary.rank from unnest(states, places, heads) l (state, place, head)
        where (
            select true from $ns.jobs where state = l.state and place = l.place and pos >= l.head
            order by pos desc limit 1
        );
    end if;
    return next summary;
end $$;

-- The jobs of a claim that is sent again (part -10). Those past the budget have only their ids (part -12).
create or replace function $ns.claimed_before(holder text, claim_stamp bigint, budget bigint)
returns setof $ns.reply language sql stable as $$
    select id, queue, task, state::text, place, rank, due, stamp, label, tenant,
        case when fits then notes end, case when fits then body end,
        case when fits then -10 else -12 end, null::integer, null::integer
    from (
        select *, coalesce(sum(octet_length(notes) + octet_length(body)) over earlier, 0) < budget as fits
        from $ns.jobs where state = 'running' and place = holder and stamp = claim_stamp
        window earlier as (order by seat, rank, id rows between unbounded preceding and 1 preceding)
    ) j
    order by seat, rank, id
$$;
