"""This module translates the parameters that other tools put in a PostgreSQL URL into libpq's."""

from typing import Final

_RENAMED: Final = {
    "ApplicationName": "application_name",
    "channelBinding": "channel_binding",
    "connectTimeout": "connect_timeout",
    "database": "dbname",
    "gssEncMode": "gssencmode",
    "sslMode": "sslmode",
    "sslNegotiation": "sslnegotiation",
    "username": "user",
}
_SSL_MODES: Final = {"true": "require", "1": "require", "no-verify": "require", "false": "disable", "0": "disable"}
# These tune another tool's pool, statements or schema. duly's tables have a schema of their own.
_IGNORED: Final = {
    "Prisma": "connection_limit max_connection_lifetime max_idle_connection_lifetime pgbouncer pool_timeout schema "
    "socket_timeout",
    "SQLAlchemy and asyncpg": "async_fallback plugin prepare_threshold prepared_statement_cache_size "
    "statement_cache_size",
    "Django": "conn_health_checks conn_max_age search_path server_side_binding",
    "JDBC": "currentSchema defaultRowFetchSize loggerLevel loginTimeout preferQueryMode prepareThreshold "
    "reWriteBatchedInserts socketTimeout sslfactory stringtype targetServerType tcpKeepAlive",
    "Supabase": "supa workaround",
    "Rails": "checkout_timeout encoding pool prepared_statements reaping_frequency timeout",
    "pgx": "default_query_exec_mode pool_max_conn_idle_time pool_max_conn_lifetime pool_max_conns pool_min_conns "
    "TimeZone timezone",
    "node-postgres": "statement_timeout uselibpqcompat",
    "Doctrine": "charset serverVersion",
}

FOREIGN_PARAMETERS: Final = frozenset(
    {*_RENAMED, "ssl", "sslaccept", "unix_sock", *" ".join(_IGNORED.values()).split()}
)


def in_libpq_terms(given: dict[str, str]) -> dict[str, str]:
    """Return the parameters, with libpq's own added for those of other tools that say where or how to connect."""
    parameters = {_RENAMED.get(key, key): value for key, value in given.items()}
    if mode := parameters.get("sslmode", parameters.get("ssl")):
        parameters["sslmode"] = _SSL_MODES.get(mode.lower(), mode)
    if accept := parameters.get("sslaccept"):  # Prisma, to which `sslcert` is the authority's certificate
        if accept == "strict":
            parameters["sslmode"] = "verify-full"
        if authority := parameters.pop("sslcert", None):
            parameters["sslrootcert"] = authority
    if socket := parameters.get("unix_sock"):  # pg8000 names the file, and libpq its folder
        parameters["host"], _, parameters["port"] = socket.partition("/.s.PGSQL.")
    return parameters
