"""The placement scheduler, its explanation, and reading what a Placement has selected.

    fleet, usage -> facts                               the scheduler's input
    rules -> filters -> scores -> spread -> groups      the steps of `scheduler`
    outcome -> pages, status                            what to publish

Only `inputs` talks to the API server. The other modules are pure.
"""
