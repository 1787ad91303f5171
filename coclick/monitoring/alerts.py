"""Webhook alerts for problems that need a person."""

import json
import urllib.request

from coclick.settings import Settings
from coclick.utils.progress import log


def alert(settings: Settings, text: str) -> None:
    """Post {"text": ...}, the format of Slack, Mattermost and Google Chat. Without a webhook, nothing is sent."""
    if not (webhook := settings.airflow.webhook):
        return
    try:
        body, headers = json.dumps({"text": text}).encode(), {"Content-Type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(webhook.get_secret_value(), body, headers), timeout=20).close()
    except Exception as error:
        # The URL is a secret, and the error message may contain it.
        log.error("The webhook call failed (%s). Check the `webhook` setting.", getattr(error, "code", type(error)))
