"""The feed goes by TokenReview and by nothing that the caller says."""

import pytest

from .harness import pods, policies, replicas
from .harness.replicas import AUDIENCE, bearer, token_of
from .harness.waiting import eventually
from .harness.workloads import NEVER_SCHEDULED

BUNDLE = "/v1/bundle"
ACKNOWLEDGEMENTS = "/v1/acknowledgements/0"


@pytest.fixture(scope="module")
def replica(callward):
    return replicas.running()[0]


@pytest.fixture(scope="module")
def namespace(enrolled):
    namespace = enrolled("staging")
    policies.enact(namespace, policies.policy("own", "agent"))
    return namespace


def assert_nothing(reply, *statuses):
    assert reply.status in statuses
    assert "policies" not in reply.body


def await_bundle(replica, path, token):
    """A replica learns of a new pod from its watch."""

    def served():
        reply = replica.call(path, *token)
        return reply.status == 200 and reply.json()

    return eventually(served, "the pod's bundle")


def test_a_token_gets_its_own_pods_bundle_and_no_other(replica, production, namespace):
    namesake = pods.create(namespace, pods.pod(production.name, **NEVER_SCHEDULED))
    for pod, policy in ((production, "agent"), (namesake, "own")):
        claim = f"?namespace={production.namespace.name}&pod={production.name}"
        bundle = await_bundle(replica, BUNDLE + claim, bearer(token_of(pod)))
        assert (bundle["agent"]["namespace"], bundle["agent"]["pod"]) == (pod.namespace.name, pod.name)
        assert [one["name"] for one in bundle["policies"]] == [policy]


@pytest.mark.parametrize("path", [BUNDLE, ACKNOWLEDGEMENTS])
def test_no_token_or_a_made_up_one_gets_nothing(replica, path):
    assert_nothing(replica.call(path), 401)
    assert_nothing(replica.call(path, *bearer("made-up")), 401)


@pytest.mark.parametrize("audience", ["other.example", "https://kubernetes.default.svc"])
def test_a_token_for_another_audience_gets_nothing(replica, production, audience):
    assert_nothing(replica.call(BUNDLE, *bearer(token_of(production, audience))), 401)


def test_a_token_that_is_bound_to_no_pod_gets_nothing(replica, production):
    token = production.namespace.kubectl("create", "token", "default", f"--audience={AUDIENCE}")
    assert_nothing(replica.call(BUNDLE, *bearer(token.strip())), 401)


def test_a_pod_without_a_sidecar_gets_nothing(replica, namespace, unprotected):
    for pod in (unprotected, pods.create(namespace, pods.pod("unselected", **NEVER_SCHEDULED))):
        assert_nothing(replica.call(BUNDLE, *bearer(token_of(pod))), 403)


def test_a_deleted_pods_token_gets_nothing_even_if_its_name_is_taken_again(replica, namespace):
    wanted = pods.pod("brief", app="agent", **NEVER_SCHEDULED)
    token = bearer(token_of(pods.create(namespace, wanted)))
    await_bundle(replica, BUNDLE, token)
    # The API server remembers a review for some seconds, and then the refusal is the operator's own.
    namespace.kubectl("delete", "pod", "brief")
    eventually(lambda: replica.call(BUNDLE, *token).status != 200, "the replica to see the deletion")
    assert_nothing(replica.call(BUNDLE, *token), 401, 403)
    pods.create(namespace, wanted)
    assert_nothing(replica.call(BUNDLE, *token), 401, 403)


def test_acknowledgements_are_for_the_operators_account_alone(replica, production, namespace):
    namespace.kubectl("create", "serviceaccount", "callward")
    namesake = pods.create(namespace, pods.pod("namesake", serviceAccountName="callward", **NEVER_SCHEDULED))
    for token in (token_of(production), token_of(namesake, account="callward")):
        assert replica.call(ACKNOWLEDGEMENTS, *bearer(token)).status == 403
    assert replica.call(ACKNOWLEDGEMENTS, *bearer(token_of(replica.pod, account="callward"))).status == 200
