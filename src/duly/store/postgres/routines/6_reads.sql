-- Walks the places of one state with one index look-up for each, however many jobs they hold.
create or replace function $ns.places(wanted $ns.state, start text, stop text)
returns table (place text) language sql stable as $$
    with recursive walk (place) as (
        (select place from $ns.all_jobs where state = wanted and place >= start and place < stop order by place limit 1)
        union all
        select next.place from walk, lateral (
            select place from $ns.all_jobs where state = wanted and place > walk.place and place < stop
            order by place limit 1
        ) next
    )
    table walk
$$;

-- Marks jobs so that their end is announced. A job that stays locked is being ended by a caller's transaction, which
-- announces it in any case.
create or replace function $ns.watch(ids text[], patience text) returns boolean language plpgsql as $$
declare
    deadline timestamptz := clock_timestamp() + patience::interval;
begin
    loop
        update $ns.jobs set watched = true
        where ctid = any(array(select ctid from $ns.jobs where id = any(ids) and not watched for update skip locked));
        ids := array(select id from $ns.jobs where id = any(ids) and not watched);
        exit when cardinality(ids) = 0 or clock_timestamp() > deadline;
        perform pg_sleep(0.001);
    end loop;
    return true;
end $$;

-- Jobs in the order of one index, from past a given point. For a tag, `spot` is its value.
create or replace function $ns.walk(walk text, wanted $ns.state, spot text, past bigint, past_id text, most bigint)
returns setof $ns.all_jobs language sql stable as $$
    (
        select * from $ns.all_jobs
        where walk = 'lane' and state = wanted and place = spot and (pos, id collate "POSIX") > (past, past_id)
        order by pos, id collate "POSIX" limit most
    ) union all (
        select * from $ns.all_jobs
        where walk = 'lane_back' and state = wanted and place = spot and (pos, id collate "POSIX") < (past, past_id)
        order by pos desc, id collate "POSIX" desc limit most
    ) union all (
        select * from $ns.all_jobs
        where walk = 'state' and state = wanted and (place, pos, id collate "POSIX") > (spot, past, past_id)
        order by place, pos, id collate "POSIX" limit most
    ) union all (
        select * from $ns.all_jobs where walk = 'label' and label = spot and label <> '' and id collate "POSIX" > past_id
        order by id collate "POSIX" limit most
    ) union all (
        select * from $ns.all_jobs
        where walk = 'tenant' and tenant = spot and tenant <> '' and id collate "POSIX" > past_id
        order by id collate "POSIX" limit most
    ) union all (
        select j.*
        from (select id from $ns.rare_jobs where task = spot union select unnest(ids) from $ns.tallies where task = spot) r,
            lateral (select * from $ns.all_jobs where id = r.id limit 1) j
        where walk = 'task' limit most
    )
$$;

create or replace function $ns.job_read(j $ns.all_jobs, with_notes boolean, with_body boolean, part integer)
returns setof $ns.reply language sql stable as $$
    select j.id, j.queue, j.task, j.state::text, j.place, j.rank, j.due, j.stamp, j.label, j.tenant,
        case when with_notes then j.notes else '' end, case when with_body then j.body end,
        part, null::integer, null::integer
$$;

-- `reads` has a list for each kind of read, and each list is answered by one query. `part` is the read's index.
-- Large values are not fetched yet: the rows only point at them.
create or replace function $ns.read_all(reads jsonb, now bigint) returns setof $ns.reply language plpgsql stable
set enable_sort = off set enable_hashagg = on as $$
begin
    if reads ? 'by_id' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'by_id') q (part integer, ids text[], bodies boolean, notes boolean),
            lateral (select * from $ns.all_jobs where id = any(q.ids) offset 0) j,
            $ns.job_read(j, q.notes, q.bodies, q.part) r;
    end if;
    if reads ? 'in_lane' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'in_lane') q (
                part integer, state $ns.state, place text, most bigint, pos bigint, id text, bodies boolean, notes boolean
            ),
            lateral (
                (
                    select * from $ns.jobs
                    where q.state < 'done' and state = q.state and place = q.place
                        and (pos, id collate "POSIX") > (q.pos, q.id)
                    order by pos, id collate "POSIX" limit q.most
                ) union all (
                    select * from $ns.finished
                    where q.state >= 'done' and state = q.state and place = q.place
                        and (pos, id collate "POSIX") > (q.pos, q.id)
                    order by pos, id collate "POSIX" limit q.most
                )
            ) j,
            $ns.job_read(j, q.notes, q.bodies, q.part) r;
    end if;
    if reads ? 'places' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'places')
                q (part integer, state $ns.state, start text, stop text, most bigint),
            lateral (select place from $ns.places(q.state, q.start, q.stop) limit q.most) p,
            $ns.record_reply(p.place, null, null, null, null, q.part) r;
    end if;
    if reads ? 'by_key' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'by_key') q (part integer, keys text[], "values" boolean),
            lateral (select * from $ns.records where key = any(q.keys) and expires > now offset 0) k,
            $ns.record_reply(k.key, k.stamp, k.expires, k.count, case when q."values" then k.value else '' end, q.part) r;
    end if;
    if reads ? 'by_prefix' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'by_prefix') q (part integer, start text, stop text, most bigint),
            lateral (
                select * from $ns.records where key >= q.start and key < q.stop and expires > now
                order by key limit q.most
            ) k,
            $ns.record_reply(k.key, k.stamp, k.expires, k.count, k.value, q.part) r;
    end if;
    if reads ? 'by_prefix_back' then
        return query
        select r.* from jsonb_to_recordset(reads -> 'by_prefix_back')
                q (part integer, start text, stop text, most bigint),
            lateral (
                select * from $ns.records where key >= q.start and key < q.stop and expires > now
                order by key desc limit q.most
            ) k,
            $ns.record_reply(k.key, k.stamp, k.expires, k.count, k.value, q.part) r;
    end if;
    if reads ? 'search' then
        return query
        select j.id, null, null, j.state::text, j.place, j.pos, j.size::bigint, null::bigint, null, null,
            null::bytea, null::bytea, q.part, j.fits::integer, j.is_last::integer
        from jsonb_to_recordset(reads -> 'search') q (
                part integer, walk text, state $ns.state, place text, position bigint, id text, most bigint,
                budget bigint, queue text, task text, label text, tenant text
            ),
            lateral (
                select * from (
                    select id, state, place, pos, octet_length(notes) as size,
                        row_number() over (rows unbounded preceding) = q.budget as is_last,
                        (q.state is null or state = q.state) and q.queue in ('', queue) and q.task in ('', task)
                            and q.label in ('', label) and q.tenant in ('', tenant) as fits
                    from $ns.walk(q.walk, q.state, q.place, q.position, q.id, q.budget)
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
                part integer, walk text, state $ns.state, place text, position bigint, id text, most_bytes bigint,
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
                            from $ns.walk(q.walk, q.state, q.place, q.position, q.id, q.budget)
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
                select count(*) as jobs from (select from $ns.jobs where state = 'held' and place = line limit q.most) j
            ) counted,
            $ns.record_reply(null, null, null, counted.jobs, null, q.part) r;
    end if;
    if reads ? 'messages' then
        -- A keeper has no row until its bell has been answered.
        return query
        select m.key,
            coalesce(
                (select kind from $ns.keepers where key = m.key),
                (select jsonb_object_agg(key, kind) from $ns.bells) ->> m.key
            ),
            null, null, null, m.id, m.due, null::bigint, null, null, null::bytea, m.body,
            q.part, null::integer, null::integer
        from jsonb_to_recordset(reads -> 'messages') q (part integer, key text, due bigint, id bigint, most bigint),
            lateral (
                select * from $ns.messages where (key, due, id + 0) > (q.key, q.due, q.id)
                order by key, due, id + 0 limit q.most
            ) m;
    end if;
    if reads ? 'claimed' then
        return query
        select k.key, k.kind, null, null, null, null::bigint, null::bigint, null::bigint, null, null,
            null::bytea, null::bytea, q.part, null::integer, null::integer
        from jsonb_to_recordset(reads -> 'claimed') q (part integer, holder text),
            lateral (select key, kind from $ns.keepers where held_until > 0 and held_by = q.holder offset 0) k;
    end if;
    if reads ? 'counts' then
        return query
        select null, t.queue, t.task, t.state::text, null, t.jobs, null::bigint, null::bigint, null, null,
            null::bytea, null::bytea, q.part, null::integer, null::integer
        from jsonb_to_recordset(reads -> 'counts') q (part integer, queues text[], after text[]), lateral (
            select queue, task, state, sum(jobs)::bigint as jobs from (
                select queue, task, state, jobs from $ns.counts where q.queues is null and queue > ''
                union all
                select queue, task, state, jobs from $ns.counts where queue = any(q.queues)
                union all
                select queue, task, state, jobs from $ns.tallies
                where q.queues is null or queue in (select unnest(q.queues))
                union all
                select '', task, state, jobs from $ns.tallies where '' = any(q.queues)
            ) parts
            group by queue, task, state
        ) t
        where t.jobs <> 0 and (t.queue, t.task, t.state::text collate "C") > (q.after[1], q.after[2], q.after[3])
        order by t.queue, t.task, t.state::text collate "C";
    end if;
end $$;

-- The rows that fit the budget, in the order of their reads. If any is left out, a last row (part -11) has the index
-- of its read. Being stable, the function answers all the reads from one snapshot.
create or replace function $ns.read(reads jsonb, now bigint, budget bigint)
returns setof $ns.reply language sql stable as $$
    with sized as materialized (
        select r.*, coalesce(sum(
            coalesce(octet_length(notes), 0) + coalesce(octet_length(body), 0)
                + case when id is null and task is not null then 64 else 0 end  -- a count
        ) over earlier, 0) < budget as fits
        from $ns.read_all(reads, now) with ordinality r
        window earlier as (order by part, ordinality rows between unbounded preceding and 1 preceding)
    )
    select id, queue, task, state, place, rank, due, stamp, label, tenant, notes, body, part, change, write
    from sized where fits
    union all (
        select null, null, null, null, null, part, null, null, null, null, null, null, -11, null, null
        from sized where not fits limit 1
    )
$$;

-- A refused change has written nothing, so those past the budget may be called busy (part -6), and be sent again.
create or replace function $ns.refusals_within(refusals $ns.reply[], budget bigint)
returns setof $ns.reply language sql stable as $$
    select id, queue, task, state, place, rank, due, stamp, label, tenant, case when fits then notes end, body,
        case when fits then part else -6 end, change, write
    from (
        select *, coalesce(sum(octet_length(notes)) over earlier < budget, true) as fits from unnest(refusals)
        window earlier as (rows between unbounded preceding and 1 preceding)
    ) r
$$;
