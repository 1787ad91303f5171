"""What `feast apply` reads. It looks for Feast objects among a module's globals."""

from pathlib import Path

from coclick.feature_repo.definitions import define
from coclick.settings import SETTINGS_FILE, Settings

above = Path(__file__).resolve().parents[1]
globals().update(define(above if (above / SETTINGS_FILE).exists() else Settings.load().home))
