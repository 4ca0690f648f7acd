version: 1
site: none
extra: false
hooks: true
# The event whose Job fails, or does not end until the test ends it.
fail: ""
hang: ""
cache: {enabled: false}
