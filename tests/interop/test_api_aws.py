"""examples/apis/aws.yaml, with botocore and a server that verifies each signature."""

import os
import re

import botocore.session
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.parsers import ResponseParserError

from interop.api_peers import aws
from interop.apis import example, running_agent

ENDPOINTS = {
    "dynamodb": "dynamodb.us-east-1.amazonaws.com",
    "ec2": "ec2.us-east-1.amazonaws.com",
    "s3": "s3.amazonaws.com",
}
BUCKETS = ["acme-reports.s3.amazonaws.com", "open-data.s3.amazonaws.com"]
ITEM = {"TableName": "orders", "Key": {"id": {"S": "naïve ☃"}}}
INSTANCES = {"InstanceIds": ["i-1", "i-2"]}
REPORT = {"Bucket": "acme-reports", "Key": "2026/q1 (final)+ü=1.csv"}
FOREIGN = {"Bucket": "open-data", "Key": "cities/all.json"}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    hosts = [*ENDPOINTS.values(), *BUCKETS]
    with running_agent(tmp_path_factory.mktemp("aws"), example("aws"), hosts, aws.app) as running:
        yield running


@pytest.fixture(scope="module")
def connect(agent):
    """Makes clients that know nothing of this machine's AWS settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        session = botocore.session.Session()
        config = Config(
            proxies={"https": agent.sidecar.proxy_url},
            retries={"total_max_attempts": 1},
            s3={"addressing_style": "virtual"},
        )
        yield lambda service, secret=aws.SECRET_KEY: session.create_client(
            service,
            region_name="us-east-1",
            endpoint_url=agent.api.url(f"https://{ENDPOINTS[service]}"),
            aws_access_key_id="made-up-id",
            aws_secret_access_key=secret,
            verify=str(agent.sidecar.ca_bundle),
            config=config,
        )


def status_of(client, operation, parameters):
    try:
        reply = getattr(client, operation)(**parameters)
    except ClientError as error:
        reply = error.response
    except ResponseParserError as error:
        # EC2's client expects XML, and quotes the refusal instead.
        return int(re.search(r'"status":(\d+)', str(error))[1])
    return reply["ResponseMetadata"]["HTTPStatusCode"]


@pytest.mark.parametrize(
    ("service", "operation", "parameters", "tool", "decision"),
    [
        ("dynamodb", "get_item", ITEM, "read_items", "allow"),
        ("dynamodb", "update_item", ITEM, "write_item", "escalate"),
        ("dynamodb", "delete_item", ITEM, "delete_item", "deny"),
        ("dynamodb", "delete_table", {"TableName": "orders"}, None, "deny"),
        (
            "ec2",
            "describe_instances",
            {"Filters": [{"Name": "tag:a", "Values": ["b c+"]}]},
            "describe",
            "allow",
        ),
        ("ec2", "reboot_instances", INSTANCES, "reboot", "escalate"),
        ("ec2", "terminate_instances", INSTANCES, "terminate", "deny"),
        ("ec2", "stop_instances", INSTANCES, None, "deny"),
        ("s3", "get_object", FOREIGN, "read_object", "allow"),
        ("s3", "list_objects_v2", {"Bucket": "open-data", "Prefix": "a b/+"}, "read_object", "allow"),
        ("s3", "put_object", {**FOREIGN, "Body": b"1"}, None, "deny"),
        ("s3", "get_object", REPORT, "read_report", "allow"),
        ("s3", "head_object", REPORT, "read_report", "allow"),
        ("s3", "put_object", {**REPORT, "Body": b"1"}, "write_report", "escalate"),
        ("s3", "put_object", {**REPORT, "Body": b"1", "ACL": "public-read"}, "write_report", "deny"),
        ("s3", "put_bucket_policy", {"Bucket": "acme-reports", "Policy": "{}"}, None, "deny"),
        ("s3", "delete_object", REPORT, "delete_report", "deny"),
    ],
)
def test_each_operation_has_its_decision(agent, connect, service, operation, parameters, tool, decision):
    agent.api.arrivals.clear()
    with agent.new_records() as records:
        status = status_of(connect(service), operation, parameters)
    assert [(record["tool"], record["decision"]) for record in records] == [(tool, decision)]
    expected = (200, 1) if decision == "allow" else (403, 0)
    assert (status, len(agent.api.arrivals)) == expected


@pytest.mark.parametrize(
    ("service", "operation", "parameters"),
    [
        ("dynamodb", "put_item", {"TableName": "orders", "Item": {"id": {"N": "1.50"}}}),
        ("ec2", "reboot_instances", {"InstanceIds": ["i-3"]}),
        ("s3", "put_object", {**REPORT, "Body": bytes(range(256)) * 1000}),
    ],
    ids=ENDPOINTS,
)
def test_an_approved_call_is_signed_anew_and_still_valid(agent, connect, service, operation, parameters):
    client = connect(service)
    with agent.new_records() as records:
        assert status_of(client, operation, parameters) == 403
    agent.sidecar.approvals("approve", records[0]["approval"]["name"])
    assert status_of(client, operation, parameters) == 200


@pytest.mark.parametrize(
    ("service", "operation", "parameters"), [("dynamodb", "get_item", ITEM), ("s3", "get_object", REPORT)]
)
def test_the_server_does_check_signatures(connect, service, operation, parameters):
    assert status_of(connect(service, "another-secret"), operation, parameters) == 401


def test_an_action_in_the_query_cannot_hide_behind_the_forms(agent):
    url = f"https://{ENDPOINTS['ec2']}/?Action=TerminateInstances"
    assert not agent.call("POST", url, data={"Action": "DescribeInstances"}).forwarded
