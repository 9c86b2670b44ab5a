-- name: exchange
select * from $ns.exchange_anywhere(
    $1::text, $2::bigint, $3::bigint, $4::bigint, coalesce($5::text, pg_catalog.current_setting('lock_timeout')),
    $6::text, $7::text, $8::text, $9::text, $10::text, $11::text, $12::integer, $13::bytea,
    $14::integer, $15::text, $16::text, $17::integer, $18::text, $19::integer, $20::bigint,
    $21::text, $22::bigint, $23::text
)

-- name: insert_alone
select $ns.insert_alone_anywhere(
    $1::text, $2::bigint, $3::bigint, coalesce($4::bigint, (date_part('epoch', clock_timestamp()) * 1000000)::bigint),
    $5::text, $6::text, $7::text, $8::text::$ns.state, $9::text, $10::bigint, $11::bigint, $12::text, $13::text,
    $14::bytea, $15::bytea, $16::text, $17::bigint, $18::bytea
)

-- name: insert_within
select $ns.insert_within(
    $1::bigint, $2::bigint, $3::text, $4::text, $5::text, $6::text, $7::text, $8::bigint, $9::bigint, $10::text,
    $11::text, $12::bytea, $13::bytea, $14::text, $15::bigint, $16::bytea, $17::text
)

-- name: announce
-- NOTIFY waits for its lock as it commits, when a function's own settings have ended.
select $ns.announce_anywhere($1::text, $2::text), pg_catalog.set_config('lock_timeout', '2s', true)

-- name: tune_session
-- Each routine NAME_anywhere is installed again as NAME, without these settings, for a session that has made them.
set plan_cache_mode = force_generic_plan;
set enable_seqscan = off;
set enable_bitmapscan = off;
set enable_indexonlyscan = off;
set enable_hashjoin = off;
set enable_mergejoin = off;
set enable_hashagg = off;
set jit = off;
set lock_timeout = '2ms';
-- A reply is sent before its commit, so a client that stops taking a large one would keep its locks.
set tcp_user_timeout = '10s';

-- name: end_stranded_sessions
select $ns.end_stranded_sessions()

-- name: notify
select pg_catalog.pg_notify($1::text, '')

-- name: session
select pg_catalog.pg_backend_pid(),
    pg_catalog.current_setting('transaction_isolation'),
    pg_catalog.current_setting('transaction_read_only')::boolean,
    pg_catalog.current_setting('server_encoding'),
    pg_catalog.current_setting('server_version_num')::integer

-- name: identity
select pg_catalog.current_database() || ' ' || extract(epoch from pg_catalog.pg_postmaster_start_time())

-- name: begin
begin isolation level read committed

-- name: installed
select exists (select from pg_catalog.pg_tables where schemaname = '$ns' and tablename = 'migrations')

-- name: format
select coalesce(max(number), 0) from $ns.migrations

-- name: lock_migrations
select pg_catalog.set_config('search_path', '$ns', true),
    pg_catalog.set_config('idle_in_transaction_session_timeout', '10s', true),
    pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtextextended('$ns migrations', 0))

-- name: lift_timeouts
-- Limits that suit an application's queries would cancel a long migration at every try. Older servers lack the second.
select pg_catalog.set_config(name, '0', true) from pg_catalog.pg_settings
where name in ('statement_timeout', 'transaction_timeout')

-- name: halt_exchanges
-- Every exchange locks `receipts` first, so none can deadlock with a migration that holds it. The timeout makes the
-- migration give way to a long transaction, and not keep every exchange waiting behind them both.
do $$ begin set local lock_timeout = '500ms'; lock table $ns.receipts in exclusive mode; end $$

-- name: create_schema
-- IF NOT EXISTS would ask for a privilege that the schema's owner may lack.
do $$ begin if pg_catalog.to_regnamespace('$ns') is null then create schema $ns; end if; end $$

-- name: create_migrations
create table $ns.migrations (number integer primary key, applied timestamptz not null default now())

-- name: record_migration
insert into $ns.migrations (number) values ($1::integer)

-- name: drop_routines
-- CREATE OR REPLACE cannot change a signature, so a migration drops the routines and installs them again. Their owner
-- and grants, and the list of tables, are kept meanwhile in settings of the transaction, for `restore_grants`.
do $$
declare
    routine regprocedure;
begin
    perform set_config('duly.routine_owner', min(pg_get_userbyid(proowner)), true),
        set_config('duly.routine_grantees', array_agg(distinct acl.grantee)::text, true)
    from pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner))) acl
    where pronamespace = '$ns'::regnamespace and starts_with(proname, 'exchange');
    perform set_config('duly.old_tables', array_agg(oid)::text, true) from pg_class
    where relnamespace = '$ns'::regnamespace;
    for routine in
        select oid from pg_proc where pronamespace = '$ns'::regnamespace and prorettype <> 'trigger'::regtype
    loop
        execute format('drop routine %s', routine);
    end loop;
end $$

-- name: restore_grants
-- The routines get back their owner and grants. A new table gets those of `jobs`, and a new sequence those of `arrivals`.
do $$
declare
    owner text := nullif(current_setting('duly.routine_owner'), '');
    grantees oid[] := nullif(current_setting('duly.routine_grantees'), '');
    grantee oid;
    routine regprocedure;
    made record;
    granted record;
begin
    for made in
        select fresh.oid::regclass as name, model.relowner::regrole as owner, model.relacl as grants
        from pg_class fresh, pg_class model
        where fresh.relnamespace = '$ns'::regnamespace and fresh.relkind in ('r', 'v', 'S')
            and fresh.oid <> all(current_setting('duly.old_tables')::oid[])
            and model.oid = case fresh.relkind when 'S' then '$ns.arrivals'::regclass else '$ns.jobs'::regclass end
        order by fresh.relkind desc  -- a table's own sequence changes owner with it
    loop
        execute format('alter table %s owner to %s', made.name, made.owner);
        for granted in select acl.grantee as role, acl.privilege_type as privilege from aclexplode(made.grants) acl loop
            execute format(
                'grant %s on %s to %s',
                granted.privilege, made.name, coalesce(nullif(granted.role, 0)::regrole::text, 'public')
            );
        end loop;
    end loop;

    for routine in
        select oid from pg_proc
        where pronamespace = '$ns'::regnamespace and prorettype <> 'trigger'::regtype and owner is not null
    loop
        execute format('revoke execute on routine %s from public', routine);
        foreach grantee in array grantees loop
            execute format(
                'grant execute on routine %s to %s', routine, coalesce(nullif(grantee, 0)::regrole::text, 'public')
            );
        end loop;
        execute format('alter routine %s owner to %I', routine, owner);
    end loop;
end $$
