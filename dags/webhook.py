"""Posting an alert."""

import json
import logging
import urllib.request


def post(url: str, text: str) -> None:
    """Post {"text": ...}, the format of Slack, Mattermost and Google Chat."""
    try:
        body, headers = json.dumps({"text": text}).encode(), {"Content-Type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=20).close()
    except Exception as error:
        # The URL is a secret, and the error message may contain it.
        cause = getattr(error, "code", type(error))
        logging.getLogger("coclick").error("The webhook call failed (%s). Check the `webhook` setting.", cause)
