"""The home's files outside its lake and releases. A stateless home keeps them in a folder of the lake's bucket."""

from coclick.settings import Settings
from coclick.utils.mirror import Mirror

# Readers of a lake skip a name that begins with an underscore.
FOLDER = "_home"
STORED_FOLDERS = ("served", "experiments", "data_docs")


def home_files(settings: Settings) -> Mirror:
    return Mirror(settings.home, f"{settings.storage.lake}/{FOLDER}" if settings.is_stateless else None)
