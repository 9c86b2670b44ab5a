-- name: settings
select name, setting from pg_catalog.pg_settings
where name in (
    'fsync', 'full_page_writes', 'synchronous_commit', 'synchronous_standby_names', 'autovacuum', 'track_counts',
    'max_connections', 'statement_timeout', 'transaction_timeout'
)

-- name: activity
select (select sum(numbackends)::integer from pg_catalog.pg_stat_database),
    (select count(*)::integer from pg_catalog.pg_stat_replication),
    pg_catalog.pg_notification_queue_usage()

-- name: oldest_snapshot
select pid, extract(epoch from now() - xact_start)::integer
from pg_catalog.pg_stat_activity
where datname = current_database() and backend_type = 'client backend' and xact_start is not null
    and (backend_xmin is not null or backend_xid is not null)
order by xact_start
limit 1

-- name: grants
grant usage on schema $ns to $role;
grant select, insert, update, delete on all tables in schema $ns to $role;
grant usage, select, update on all sequences in schema $ns to $role;
grant execute on all functions in schema $ns to $role;
