"""Telling someone that a task has failed for good."""

import json
import urllib.request
from typing import Any

from coclick.progress import log
from coclick.settings import Settings


def post_failure(context: Any) -> None:
    """Post {"text": ...} to the webhook, as Slack, Mattermost and Google Chat take it."""
    task, webhook = context["ti"], Settings.load().airflow.webhook
    if not webhook:
        return
    text = f"{task.dag_id}.{task.task_id} failed in run {task.run_id}: {context.get('exception') or 'see its log'}"
    try:
        body, headers = json.dumps({"text": text}).encode(), {"Content-Type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(webhook.get_secret_value(), body, headers), timeout=20).close()
    except Exception as error:
        # The URL is a secret, and the error's own words may repeat it.
        log.error("The webhook was not told (%s). Check the `webhook` setting.", getattr(error, "code", type(error)))
