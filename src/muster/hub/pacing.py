"""How often the controllers that roll works out look at them."""

# A reconcile looks at every work, so reports are gathered for longer the more works there are: 1 s for 5,000.
GATHER_SECONDS_PER_WORK = 0.0002
MAX_TIMER_SECONDS = 3600  # Soak times and deadlines go by the wall clock, which can be set.
CLUSTERS_PER_RECONCILE = 500  # So that a failure is seen while the rest of a large wave is still unsent.
