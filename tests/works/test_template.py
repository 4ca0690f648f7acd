import msgspec

from muster.api.work import WorkSpec
from muster.works.template import WorkTemplate


def test_the_hash_ignores_key_order_escapes_and_empty_fields():
    def hash_of(text):
        return WorkTemplate.of(msgspec.json.decode(text, type=WorkSpec)).hash

    plain = hash_of('{"workload":{"manifests":[{"a":1,"b":"<"}]}}')
    assert plain == hash_of('{"manifestConfigs":[],"workload":{"manifests":[{"b":"\\u003c", "a":1}]}}')
    assert plain != hash_of('{"workload":{"manifests":[{"a":2,"b":"<"}]}}')
