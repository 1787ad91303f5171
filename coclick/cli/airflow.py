"""The command that starts a local Airflow."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from coclick.cli.terminal import Home, load_settings

app = typer.Typer()


@app.command(context_settings={"ignore_unknown_options": True})
def airflow(
    command: Annotated[list[str] | None, typer.Argument(help="An Airflow command, such as `dags list`.")] = None,
    host: Annotated[str, typer.Option(help="The address that its web UI listens on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8080,
    home: Home = None,
) -> None:
    """Start an Airflow that runs this home every night, or run an Airflow command against it."""
    from coclick.pipeline.local_airflow import LocalAirflow
    from coclick.utils.progress import log

    local = LocalAirflow(load_settings(home), host, port)
    if command:
        raise typer.Exit(local.call(*command))
    for stop_signal in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop_signal) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(stop_signal, signal.default_int_handler)
    log.info("Starting Airflow in %s", local.folder)
    with suppress(KeyboardInterrupt), local.running():
        print(f"Airflow is at {local.url}. The user is admin, and the password is in {local.passwords}.", flush=True)
        while True:
            local.watch()
