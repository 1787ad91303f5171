"""Webhook alerts for problems that need a person."""

from coclick.dags.webhook import post
from coclick.settings import Settings


def alert(settings: Settings, text: str) -> None:
    """Without a webhook, nothing is sent."""
    if webhook := settings.airflow.webhook:
        post(webhook.get_secret_value(), text)
