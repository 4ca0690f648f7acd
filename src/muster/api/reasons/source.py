"""Reasons in the conditions of a Source and a Notifier, and in a Release's status.build."""

# A Source's condition Ready.
FETCHED = "Fetched"
FETCH_FAILED = "FetchFailed"  # The server is unreachable, refuses the credentials, or lacks the ref.
UNSIGNED = "Unsigned"  # No trusted key has signed it.
TOO_LARGE = "TooLarge"

# A Source's condition Synced.
SYNCED = "Synced"
SYNC_FAILED = "SyncFailed"  # A definition cannot be read, or is refused.
DELETION_WAITING = (
    "DeletionWaiting"  # It waits for `muster source approve`, or for a release that may take over.
)

# A Release's status.build, besides LargeDrop.
SOURCE_NOT_READY = "SourceNotReady"  # The Source is missing, or has one of the problems above.
BUILD_FAILED = "BuildFailed"  # The path has never had objects, or cannot be read, decrypted or built.
NOTHING_PASSED = "NothingPassed"  # The followed release has no revision that has passed and is healthy.
PROMOTION_WAITING = "PromotionWaiting"  # It waits for `muster approve`.

# A Notifier's condition Ready.
DELIVERED = "Delivered"
DELIVERY_FAILED = "DeliveryFailed"
