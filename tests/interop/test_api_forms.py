"""Forms and queries: brackets, lists, types from the schema, and what is refused."""

import pytest

from interop.apis import running_agent

URL = "https://forms.test"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
SCHEMA = {
    "type": "object",
    "properties": {
        "amount": {"type": "integer"},
        "rate": {"type": "number"},
        "live": {"type": "boolean"},
        "zip": {"type": "string"},
        "ids": {"type": "array", "items": {"type": "integer"}},
        "card": {"type": "object", "properties": {"year": {"type": "integer"}}},
    },
}
# A tool, the fields sent, and a condition on them that must hold. X is `args` or `query`.
READINGS = {
    "text": ("untyped", "amount=600&note=a+b%26c", "X.amount == '600' && X.note == 'a b&c'"),
    "bracket": ("untyped", "card[number]=1", "X.card.number == '1'"),
    "encoded-brackets": ("untyped", "card%5Bowner%5D%5Bname%5D=Al", "X.card.owner.name == 'Al'"),
    "repeated": ("untyped", "tag=a&tag=b", "X.tag == ['a', 'b']"),
    "empty-brackets": ("untyped", "tag[]=a", "X.tag == ['a']"),
    "integer": ("typed", "amount=1000", "X.amount > 500"),
    "negative": ("typed", "amount=-1", "X.amount == -1"),
    "number": ("typed", "rate=0.5", "X.rate < 0.75"),
    "boolean": ("typed", "live=true", "X.live == true"),
    "digits-as-text": ("typed", "zip=01234", "X.zip == '01234'"),
    "nested": ("typed", "card[year]=2030", "X.card.year == 2030"),
    "list": ("typed", "ids[]=1&ids[]=2", "X.ids == [1, 2]"),
    "list-of-one": ("typed", "ids=1", "X.ids == [1]"),
    "numbered-list": ("typed", "ids[0]=1&ids[1]=2", "X.ids == [1, 2]"),
}
PLACES = {"args": "POST", "query": "GET"}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    route = {"methods": [*PLACES.values(), "PUT"], "action": "read"}
    tools = [
        {"name": "untyped", "path": "/untyped/{case}", **route},
        {"name": "typed", "path": "/typed/{case}", "arguments": SCHEMA, **route},
    ]
    conditions = {name: condition for name, (_, _, condition) in READINGS.items()}
    rules = [
        {
            "name": f"{name}-{place}",
            "match": {"methods": [method]},
            "when": f"call.params.case == '{name}' && {condition.replace('X', place)}",
            "decision": "audit",
        }
        for name, condition in conditions.items()
        for place, method in PLACES.items()
    ]
    server = {"name": "forms", "protocol": "http", "url": URL, "dataClass": "public", "tools": tools}
    spec = {"servers": [server], "rules": rules}
    with running_agent(tmp_path_factory.mktemp("forms"), spec, ["forms.test"]) as running:
        yield running


def send(agent, place, path, fields):
    if place == "query":
        return agent.call("GET", f"{URL}{path}?{fields}")
    return agent.call("POST", URL + path, data=fields, headers=FORM)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("case", READINGS)
def test_what_a_rule_sees(agent, case, place):
    tool, fields, _ = READINGS[case]
    outcome = send(agent, place, f"/{tool}/{case}", fields)
    assert (outcome.judged, outcome.reasons) == ([(tool, "audit")], ["rule"])


@pytest.mark.parametrize("place", PLACES)
def test_a_typed_value_is_compared_as_a_number(agent, place):
    assert send(agent, place, "/typed/integer", "amount=60").judged == [("typed", "allow")]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "fields",
    [
        "amount=ten",
        "amount=",
        "amount=1.5",
        "amount=0x1",
        "amount=1_000",
        "amount=1&amount=900",
        "amount[]=1",
        "amount=1&amount[a]=900",
        "amount=1&Amount=900",
        "amount=1&a=b;amount=900",
        "amount=1&live=maybe",
        "amount=1&rate=NaN",
        "amount=1&card[year]=soon",
    ],
)
def test_a_value_that_does_not_plainly_fit_is_refused(agent, place, fields):
    assert not send(agent, place, "/typed/integer", fields).forwarded


@pytest.mark.parametrize("body", [{"data": {"amount": "1"}}, {"json": {"amount": 1}}], ids=["form", "json"])
@pytest.mark.parametrize("query", ["amount=1", "amount=900", "amount[]=900"])
def test_a_name_in_both_the_query_and_the_body_is_refused(agent, query, body):
    # No rule reads a PUT, so none can be what refuses it.
    assert agent.call("PUT", f"{URL}/typed/any?zip=1", **body).forwarded
    assert not agent.call("PUT", f"{URL}/typed/any?{query}", **body).forwarded


def test_a_form_that_was_read_is_forwarded_byte_for_byte(agent):
    fields = "zip=%30%31+2&amount=1000&card%5byear%5d=2030&&flag"
    assert send(agent, "args", "/typed/integer?b=%2F&a", fields).reasons == ["rule"]
    arrival = agent.api.arrivals[-1]
    assert (arrival.query, arrival.body) == ("b=%2F&a", fields.encode())
