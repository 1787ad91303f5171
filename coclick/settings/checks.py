"""What a day must meet to go on."""

from coclick.settings.section import Section, Share


class Checks(Section):
    max_quarantined: Share = 0.05
    min_volume: Share = 0.25
    min_joined: Share = 0.2
