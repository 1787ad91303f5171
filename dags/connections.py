"""Airflow Connections as the variables that a step reads."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from airflow.sdk import Connection

POSTGRES_OPTIONS = ("sslmode", "sslcert", "sslkey", "sslrootcert")


def variables_from(connections: Mapping[str, str]) -> dict[str, str]:
    """A key is a setting, `aws`, or in capitals any variable, which gets its Connection's password."""
    variables: dict[str, str] = {}
    for key, connection_id in connections.items():
        connection = Connection.get(connection_id)
        if key == "aws":
            variables |= _aws_variables(connection)
        elif key.isupper():
            variables[key] = connection.password or ""
        else:
            variables[f"COCLICK_{key.upper().replace('.', '__')}"] = _url_of(connection)
    return variables


def _url_of(connection: Any) -> str:
    """One that does not fit a Connection's fields, such as Sentinel's, is given whole as its password."""
    if "://" in (password := connection.password or "") and not connection.host:
        return password
    extra, host = connection.extra_dejson, connection.host or ""
    login = (
        f"{quote(connection.login or '', safe='')}:{quote(password, safe='')}@" if connection.login or password else ""
    )
    address = login + (f"[{host}]" if ":" in host else host) + (f":{connection.port}" if connection.port else "")
    if connection.conn_type == "redis":
        return f"redis{'s' * bool(extra.get('ssl'))}://{address}/{extra.get('db') or connection.schema or 0}"
    if connection.conn_type == "postgres":
        options = urlencode({name: extra[name] for name in POSTGRES_OPTIONS if name in extra})
        return f"postgresql://{address}/{connection.schema or ''}?{options}".removesuffix("?")
    return connection.get_uri()


def _aws_variables(connection: Any) -> dict[str, str]:
    extra = connection.extra_dejson
    values = {
        "AWS_ACCESS_KEY_ID": connection.login or extra.get("aws_access_key_id"),
        "AWS_SECRET_ACCESS_KEY": connection.password or extra.get("aws_secret_access_key"),
        "AWS_SESSION_TOKEN": extra.get("aws_session_token"),
        "AWS_DEFAULT_REGION": extra.get("region_name"),
        "AWS_ENDPOINT_URL": extra.get("endpoint_url"),
    }
    return {name: value for name, value in values.items() if value}
