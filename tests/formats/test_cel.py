import copy
import subprocess
import sys

import pytest
from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings

from muster.formats.cel import Budget, CompileError, CostError, Dialect, EvaluationError, compile_expression

OBJECT = {
    "name": "web",
    "count": 3,
    "ratio": 0.5,
    "nothing": None,
    "numbers": [3, 1, 2],
    "status": {"conditions": [{"type": "Ready", "status": "True"}, {"type": "Synced"}]},
}
CLUSTER = {
    "metadata": {"labels": {"version": "1.32.1"}, "annotations": {"info": '{"gpus": 2, "zones": ["a"]}'}},
    "status": {"clusterClaims": [{"name": "cloud", "value": "Amazon"}]},
}


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


# The next two tables also run on the C++ evaluator, which is the reference for the language itself.
STANDARD_TRUE_EXPRESSIONS = lines(r"""
    1 + 2 * 3 - 4 == 3 && -7 / 2 == -3 && -7 % 2 == -1 && 7 % -2 == 1 && -object.count == -3
    7u / 2u == 3u && type(1u + 1u) == uint && -9223372036854775808 < 0
    1.0 / 0.0 > 1e308 && -1.0 / 0.0 < 0.0 && 0.0 / 0.0 != 0.0 / 0.0 && 1.5 * 2.0 - 1.0 + 0.5 == 2.5
    object.count == 3.0 && object.ratio < 1 && object.count >= 3u && dyn(1) != true && dyn([1]) != [true]
    'a' < 'b' && b'a' <= b'a' && false < true && !(object.name == null) && object.nothing == null
    [1, [2]] + [3] == [1, [2], 3] && {'a': [1]} == {'a': [1]} && {'a': 1} != {'b': 1}
    {1: 'int', true: 'bool'}[true] == 'bool' && {true: 1}.all(key, key) && {1: 2}[dyn(1u)] == 2
    2 in object.numbers && 'name' in object && !('x' in object) && !(dyn(true) in {1: 2})
    size('é') == 1 && size(bytes('é')) == 2 && object.numbers.size() == 3 && size({}) == 0
    object['numbers'][0] == 3 && has(object.nothing) && !has(object.absent)
    (object.absent || true) && (true || object.absent) && !(object.absent && false)
    object.count > 2 ? true : object.absent
    object.status.conditions.exists(c, c.status == 'True') && [0, 1].exists(n, 1 / n == 1)
    ![0, 1].all(n, 1 / n == 2) && object.numbers.exists_one(n, n > 2) && [].all(n, false)
    object.numbers.map(n, n * 2) == [6, 2, 4] && object.numbers.map(n, n > 1, [n]) == [[3], [2]]
    object.numbers.filter(n, n < 3) == [1, 2] && object.status.map(key, key) == ['conditions']
    [1, 2].map(n, [10].map(n, n + 1) + [n]) == [[11, 1], [11, 2]]
    [1].all(object, object == 1) && object.count == 3
    int('-12') == -12 && int(-2.9) == -2 && uint('3') == 3u && double('1e3') == 1000.0 && bool('true')
    string(1) + string(2u) + string(true) + string(1.5) + string(b'x') == '12true1.5x'
    type(object) == map && type(null) == null_type && type(type(1)) == type && type(object.ratio) == double
    type(duration('1s')) == google.protobuf.Duration
    object.name.startsWith('w') && object.name.endsWith('b') && object.name.contains('e')
    object.name.matches('^w.b$') && matches('é', '^\\pL$') && !'ab'.matches('^b')
    object.?absent.deeper.orValue(1) == 1 && object.?status.conditions[0].type.value() == 'Ready'
    !object.numbers[?9].hasValue() && object[?'name'] == optional.of('web') && has(object.?status.conditions)
    object.?absent.or(object.?count).value() == 3 && object.?count.orValue(object.absent) == 3
    [?object.?absent, ?object.?count] == [3] && {?'a': object.?absent, ?'b': object.?count} == {'b': 3}
    object.?count.optMap(n, n + 1).value() == 4 && !object.?count.optFlatMap(n, optional.none()).hasValue()
    !optional.ofNonZeroValue('').hasValue() && optional.ofNonZeroValue(1).hasValue()
    object.numbers.first().value() == 3 && object.numbers.last().value() == 2 && ![].last().hasValue()
    timestamp('2024-03-01T00:00:00+01:00') - timestamp('2024-02-28T23:00:00Z') == duration('24h')
    string(timestamp('2024-01-01T00:00:00.125Z') + duration('1h30m')) == '2024-01-01T01:30:00.125Z'
    int(timestamp(86400)) == 86400 && duration('-1.5h').getMinutes() == -90
    duration('1ms') > duration('1us')
    [timestamp('2024-03-03T01:02:03Z')].all(t, [t.getMonth(), t.getDate(), t.getDayOfMonth()] == [2, 3, 2])
    [timestamp('2024-03-03T01:02:03Z')].all(t, [t.getDayOfWeek(), t.getDayOfYear()] == [0, 62])
    timestamp('2024-01-01T01:00:00Z').getFullYear('-02:00') == 2023
    'héllo'.charAt(1) == 'é' && 'a'.charAt(1) == '' && 'héllo'.substring(1, 3) + 'ab'.substring(1) == 'élb'
    'abab'.indexOf('b', 2) == 3 && 'abab'.lastIndexOf('ab') == 2 && 'abab'.lastIndexOf('ab', 1) == 0
    'ÉA'.lowerAscii() == 'Éa' && 'éa'.upperAscii() == 'éA' && ' a\n'.trim() == 'a' && 'ab'.reverse() == 'ba'
    'aaa'.replace('a', 'b', 2) == 'bba' && 'ab'.replace('', '-') == '-a-b-' && ['a', 'b'].join('-') == 'a-b'
    'a,b,c'.split(',', 2) == ['a', 'b,c'] && 'ab'.split('') == ['a', 'b'] && 'a'.split(',', 0) == []
    '%s %d %.2f %x %X %b %o %%'.format(['a', 1, 0.5, 255, 'z', 5, 8]) == 'a 1 0.50 ff 7A 101 10 %'
    '%s %e'.format([[null, true, {'b': 1.5, 'a': 'x'}], 10.0]) == '[null, true, {a: x, b: 1.5}] 1.000000e+01'
    strings.quote('a"\n') == '"a\\"\\n"'
""")
STANDARD_ERRORS = {
    "object.absent": 'no such key: "absent"',
    "object.absent || false": "no such key",
    "object.count && true": r"no such overload: &&\(int\)",
    "object.count ? true : false": "no such overload",
    "object.name.deeper": 'cannot look up "deeper" in a value of type string',
    "object.numbers[-1] == 2": "index out of range: -1",
    "object.name < 1": r"no such overload: <\(string, int\)",
    "object.count + 1.0 == 4.0": r"no such overload: \+\(int, double\)",
    "object.count.all(n, true)": "cannot iterate",
    "[0, 1].all(n, 1 / n == 1)": "division by zero",
    "[0, 1].map(n, 1 % n) == []": "division by zero",
    "9223372036854775807 + 1 > 0": "integer overflow",
    "0u - 1u > 0u": "unsigned integer overflow",
    "int('1_0') == 10": "cannot convert",
    "int(1e19) == 0": "integer overflow",
    "string(b'\\xff') == ''": "not valid UTF-8",
    "{'a': 1, 'a': 2} == {}": "repeated key",
    "object.?absent.value()": "has no value",
    "'a'.matches('(')": "invalid regular expression",
    "'aa'.matches('(a)\\\\1')": "invalid regular expression",
    "'a'.substring(2) == ''": "index out of range",
    "'%d'.format(['a']) == ''": "format cannot apply",
    "'%s'.format([]) == ''": "more clauses than arguments",
    "duration('1d') > duration('0')": "not a duration",
    "timestamp('today') > timestamp(0)": "not a timestamp",
    "timestamp(0).getHours('Nowhere/Land') == 0": "unknown time zone",
}
LIBRARY_TRUE_EXPRESSIONS = lines(r"""
    hasConditions(object.status) && !hasConditions(object) && !hasConditions({'conditions': []})
    !hasConditions(object.nothing) && !has(object.nothing.x) && object.?nothing.x.orValue(1) == 1
    string(1e6) == '1e+06' && string(100.0) == '100' && size('a\x00b') == 3
    [1, 1, 2].isSorted() && !object.numbers.isSorted() && object.numbers.min() == 1 && ['a', 'b'].max() == 'b'
    object.numbers.sum() == 6 && [0.5, 1.0].sum() == 1.5 && [duration('1s')].sum() == duration('1s')
    [1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && object.numbers.indexOf(9) == -1
    'a 12 é 3'.find('[0-9]+') == '12' && 'a'.find('b') == '' && 'a 12 é 3'.findAll('[0-9]+') == ['12', '3']
    '1 2 3'.findAll('[0-9]', 2) == ['1', '2'] && 'baaé'.findAll('a*') == ['', 'aa', '']
    !'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!'.matches('^(a+)+$')
    quantity('1Ki') == quantity('1024') && quantity('1G').isLessThan(quantity('1Gi')) && !isQuantity('1GB')
    quantity('500m').add(quantity('0.5')).sub(2).asInteger() == -1 && quantity('-1').sign() == -1
    !quantity('1m').isInteger() && quantity('1500m').asApproximateFloat() == 1.5
    quantity('2').compareTo(quantity('1')) == 1 && quantity('2').isGreaterThan(quantity('1'))
    semver('1.10.0').isGreaterThan(semver('1.9.0')) && semver('1.0.0+a') == semver('1.0.0+b')
    semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10')) && semver('1.0.0-1').isLessThan(semver('1.0.0-a'))
    semver('1.0.0-a').compareTo(semver('1.0.0')) == -1 && semver('1.2.3').minor() == 2
    !isSemver('v1.0.0') && !isSemver('1.0') && !isSemver('1.0.0-01')
    semver('v01.2', true) == semver('1.2.0')
    [url('HTTPS://me@[::1]:80/a b')].all(u, u.getScheme() == 'https' && u.getEscapedPath() == '/a%20b')
    [url('https://[::1]:80/')].all(u, u.getHost() + u.getHostname() + u.getPort() == '[::1]:80::180')
    url('/p?a=1&a=2&b#c').getQuery() == {'a': ['1', '2'], 'b': ['']} && url('/p').getHost() == ''
    isURL('https://example.com') && !isURL('example.com') && !isURL('https://a:b/') && !isURL('/%zz')
    ip('::1').family() == 6 && ip('127.0.0.1').isLoopback() && ip('10.0.0.1').isGlobalUnicast()
    ip('224.0.0.1').isLinkLocalMulticast() && ip('fe80::1').isLinkLocalUnicast() && ip('::').isUnspecified()
    !isIP('01.2.3.4') && !isIP('::ffff:1.2.3.4') && !isIP('fe80::1%eth0') && !ip.isCanonical('2001:DB8::1')
    cidr('10.0.0.0/8').containsIP('10.1.2.3') && !cidr('::/0').containsIP(ip('10.0.0.1'))
    !isCIDR('1.1.1.1/33')
    cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16') && !cidr('10.0.0.0/16').containsCIDR(cidr('10.0.0.0/8'))
    string(cidr('10.1.2.3/8').masked()) == '10.0.0.0/8' && string(cidr('10.1.2.3/8').ip()) == '10.1.2.3'
    !format.dns1123Label().validate('a-1').hasValue()
    format.dns1035Label().validate('1a').value().size() == 1
    !format.dns1123LabelPrefix().validate('a-').hasValue() && format.labelValue().validate('a b').hasValue()
    !format.named('qualifiedName').value().validate('a.b/C').hasValue() && !format.named('x').hasValue()
    !format.date().validate('2024-02-29').hasValue() && format.date().validate('2023-02-29').hasValue()
    !format.byte().validate('aGk=').hasValue() && format.uuid().validate('x').hasValue()
""")
LIBRARY_ERRORS = {
    "object.count": "must give a bool, not int",
    "object.?count": "must give a bool, not optional_type",
    "quantity('x').isInteger()": "not a quantity",
    "quantity('1e999999999').isInteger()": "limit of 1000",
    "quantity('1m').asInteger() == 0": "not a whole number",
    "semver('v1').major() == 1": "not a semantic version",
    "object.numbers.filter(n, false).min() == 0": "not empty",
    "[1, 'a'].isSorted()": "no such overload",
    "['a'].sum() == 'a'": "no such overload",
    "cidr('10.0.0.0').prefixLength() == 8": "not a CIDR",
}


def evaluate(source, obj=OBJECT, budget=None):
    return compile_expression(source, Dialect.RULE).test({"object": obj}, budget=budget)


@pytest.mark.parametrize("source", STANDARD_TRUE_EXPRESSIONS + LIBRARY_TRUE_EXPRESSIONS)
def test_true_expressions(source):
    obj = copy.deepcopy(OBJECT)
    assert evaluate(source, obj) is True
    assert evaluate(f"!({source})", obj) is False
    assert obj == OBJECT


@pytest.mark.parametrize(("source", "message"), (STANDARD_ERRORS | LIBRARY_ERRORS).items())
def test_evaluation_errors_name_the_cause(source, message):
    with pytest.raises(EvaluationError, match=message):
        evaluate(source)


def test_the_reference_evaluator_agrees_with_the_tables():
    environment = cel.NewEnv(
        variables={"object": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[ext_strings.ExtStrings(), ext_optional.ExtOptional()],
    )

    def reference_result(source):
        program = environment.compile(source)
        try:
            result = program.eval(data={"object": OBJECT})
        except RuntimeError:
            return "error"
        return "error" if result.type() == cel.Type.ERROR else result.value()

    assert [source for source in STANDARD_TRUE_EXPRESSIONS if reference_result(source) is not True] == []
    assert [source for source in STANDARD_ERRORS if reference_result(source) != "error"] == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (" ", "is empty"),
        ("object.count +", r"Syntax error.*\(line 1, column 15\)"),
        ("1 + 'a'", "no matching overload"),
        ("quantity('1').isLessThan(semver('1.0.0'))", "no matching overload"),
        ("result", "undeclared reference to 'result'"),
        ("managedCluster.spec", "undeclared reference"),
        ("'1'.parseJSON()", "undeclared reference to 'parseJSON'"),
        ("google.protobuf.Duration{}", "not supported"),
        ("true\0 && false", "NUL"),
        ("true || " * 2000 + "true", "limit of 10,000 characters"),
        ("[" + "1," * 2500 + "]", "limit of 2,000 terms"),
        ("(" * 40 + "1" + ")" * 40, "limit of 32 levels"),
        ("[1]" + ".map(a, {a: a})" * 25, "limit of type checking"),
    ],
    ids=lambda value: value[:30],
)
def test_compile_errors_name_the_cause_on_one_line(source, message):
    with pytest.raises(CompileError, match=message) as caught:
        compile_expression(source, Dialect.RULE)
    assert "\n" not in str(caught.value)


DOUBLED = "[[1]]" + ".map(a, [a, a, a, a])" * 20


@pytest.mark.parametrize(
    "source",
    [
        "object.many.all(a, object.many.all(b, true)) || true",
        "['x']" + ".map(a, a + a + a + a)" * 20 + " == []",
        "[[1]]" + ".map(a, a + a + a + a)" * 20 + " == []",
        f"[{DOUBLED}].all(a, a == a)",
        f"'%s'.format({DOUBLED}) == ''",
        "object.long.replace('', object.long) == ''",
        "object.long.split('').join(object.long) == ''",
        "object.long.findAll('x*y|x') == []",
        "object.long.matches('(x?){500}y')",
        r"object.many.all(n, !''.matches(string(n) + r'(?i)[\pL\pN]'))",
        "object.many.all(n, {object.long: n}[object.long] == n)",
    ],
    ids=lambda source: source[:40],
)
def test_expensive_expressions_are_stopped(source):
    with pytest.raises(CostError, match="cost limit of 1,000,000"):
        evaluate(source, {"many": list(range(10_000)), "long": "x" * 100_000})


def test_a_long_list_is_filtered_within_the_limit():
    assert evaluate("object.many.filter(n, n >= 0).size() == 10000", {"many": list(range(10_000))})


def test_a_budget_is_shared():
    source, first = "object.numbers.all(n, n > 0)", Budget()
    assert evaluate(source, budget=first)
    budget = Budget(limit=2 * first.spent)
    assert evaluate(source, budget=budget)
    assert evaluate(source, budget=budget)
    with pytest.raises(CostError, match="together exceed"):
        evaluate(source, budget=budget)


def test_a_message_sees_the_result_and_must_be_a_string():
    variables = {"object": OBJECT, "result": True}
    assert compile_expression("result ? object.name : ''", Dialect.MESSAGE).text(variables) == "web"
    with pytest.raises(EvaluationError, match="must give a string, not bool"):
        compile_expression("result", Dialect.MESSAGE).text(variables)


@pytest.mark.parametrize(
    "source",
    [
        'managedCluster.status.clusterClaims.exists(c, c.name == "cloud" && c.value == "Amazon")',
        'semver(managedCluster.metadata.labels["version"]).isGreaterThan(semver("1.31.0"))',
        'managedCluster.scores("demo").filter(s, s.name == "demo").all(e, e.value > 80)',
        "managedCluster.metadata.annotations.info.parseJSON().gpus / 4.0 == 0.5",
    ],
)
def test_placement_predicates(source):
    scores = {"demo": [{"name": "demo", "value": 90}, {"name": "other", "value": 0}]}
    assert compile_expression(source, Dialect.PLACEMENT).test({"managedCluster": CLUSTER}, scores=scores.get)


def test_the_score_lookup_sees_only_the_names_that_are_needed():
    asked = []
    source = "false && managedCluster.scores('a') == [] || managedCluster.scores('b') == []"
    with pytest.raises(EvaluationError, match='no AddOnPlacementScore named "b"'):
        compile_expression(source, Dialect.PLACEMENT).test({"managedCluster": CLUSTER}, scores=asked.append)
    assert asked == ["b"]


@pytest.mark.parametrize("text", ["{", "NaN", "[" * 100_000], ids=["unclosed", "nan", "deep"])
def test_bad_json_is_an_evaluation_error(text):
    program = compile_expression("managedCluster.text.parseJSON() == 1", Dialect.PLACEMENT)
    with pytest.raises(EvaluationError, match="not valid JSON"):
        program.test({"managedCluster": {"text": text}})


def test_an_expression_is_compiled_once():
    assert compile_expression("true", Dialect.RULE) is compile_expression("true", Dialect.RULE)


def test_importing_the_package_does_not_load_the_engine():
    code = "import sys, muster.formats.cel; print({'cel_expr_python', 're2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
