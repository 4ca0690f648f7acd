"""The Prometheus metrics of every Muster process."""

import asyncio

from prometheus_client import Counter, Gauge, Histogram

RECONCILES = Counter(
    "muster_reconciles", "Reconciles, by result: ok, error or terminal.", ["controller", "result"]
)
RECONCILE_SECONDS = Histogram("muster_reconcile_seconds", "Duration of a reconcile.", ["controller"])
RECONCILE_TIMEOUTS = Counter("muster_reconcile_timeouts", "Reconciles that timed out.", ["controller"])
QUEUE_DEPTH = Gauge("muster_queue_depth", "Keys waiting for a worker.", ["controller"])
QUEUE_ADDS = Counter("muster_queue_adds", "Keys that were queued.", ["controller"])
QUEUE_SECONDS = Histogram("muster_queue_wait_seconds", "Time that a key waited for a worker.", ["controller"])
LONGEST_RECONCILE = Gauge(
    "muster_longest_reconcile_seconds", "Age of the oldest reconcile that is still running.", ["controller"]
)
THREAD_CPU_SECONDS = Counter(
    "muster_long_computation_seconds",
    "Processor time of computations that left the event loop.",
    ["namespace"],
)
API_REQUESTS = Counter("muster_api_requests", "Responses from an API server.", ["server", "method", "code"])
LISTS = Counter("muster_watch_lists", "Full lists made to start or recover a watch.", ["resource"])
WATCH_FAILURES = Counter("muster_watch_failures", "Lists and watches that failed.", ["resource"])
LEADER = Gauge("muster_leader", "1 while this process holds the lease.", ["lease"])
CLUSTERS = Gauge("muster_clusters", "Accepted clusters, by their Available condition.", ["available"])
HELM_RUNS = Counter("muster_helm_runs", "Runs of helm that have rendered a chart.")
SOURCE_FETCHES = Counter("muster_source_fetches", "Commits, artifacts and charts that were fetched.")
CONVERSIONS = Counter("muster_addon_conversions", "Add-ons converted for the API server.")
CERTIFICATE_LIFE = Gauge(
    "muster_certificate_life_ratio", "Fraction of a certificate's lifetime that remains.", ["cluster"]
)
BACKUP_OK = Gauge(
    "muster_backup_ok", "0 if the last backup has failed or one is overdue, else 1.", ["kind", "name"]
)
BACKUP_TIME = Gauge(
    "muster_backup_timestamp_seconds", "When the newest good backup was taken.", ["kind", "name"]
)
TUNNELS = Gauge("muster_gateway_tunnels", "Agents that are connected to this replica of the gateway.")
GATEWAY_REQUESTS = Counter("muster_gateway_requests", "Users' requests for clusters, by status.", ["code"])
TASKS = Gauge("muster_tasks", "Running asyncio tasks.")
TASKS.set_function(lambda: len(asyncio.all_tasks()))
