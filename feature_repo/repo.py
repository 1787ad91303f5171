"""What `feast apply` reads. It looks for Feast objects among a module's globals."""

from coclick.feature_repo.definitions import define

globals().update(define())
