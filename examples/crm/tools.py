"""The CRM's records and tools.

Like many internal APIs, it trusts whoever holds its token. It believes the tenant that it is told,
refunds any amount twice, and moves a deal to any stage. policy.yaml is what makes it safe for an agent.
"""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

type Record = dict[str, Any]
type Action = Callable[..., Record]


@dataclass
class Tool:
    """One function, offered as an MCP tool and as a REST route."""

    run: Action
    method: str
    path: str
    description: str


TABLES: dict[str, dict[str, Record]] = json.loads(Path(__file__).with_name("records.json").read_text())
TOOLS: dict[str, Tool] = {}


def tool(method: str, path: str) -> Callable[[Action], Action]:
    def register(run: Action) -> Action:
        TOOLS[run.__name__] = Tool(run, method, path, run.__doc__ or "")
        return run

    return register


def find(table: str, tenant: str, id: str) -> Record:
    record = TABLES[table].get(id)
    if record is None or record["tenant"] != tenant:
        raise LookupError(f"{id} is not among {tenant}'s {table}")
    return {"id": id, **record}


def update(table: str, tenant: str, id: str, **fields: object) -> Record:
    find(table, tenant, id)
    TABLES[table][id].update(fields)
    return find(table, tenant, id)


def add(table: str, tenant: str, **fields: object) -> Record:
    id = f"{table[:3]}-{len(TABLES[table]) + 1}"
    TABLES[table][id] = {"tenant": tenant, **fields}
    return find(table, tenant, id)


@tool("GET", "/customers/{id}")
def get_customer(tenant: str, id: str) -> Record:
    """Shows a customer."""
    return find("customers", tenant, id)


@tool("GET", "/customers/{id}/notes")
def read_notes(tenant: str, id: str) -> Record:
    """Shows what a customer wrote in the contact form."""
    return {"notes": find("customers", tenant, id)["notes"]}


@tool("DELETE", "/customers/{id}")
def delete_customer(tenant: str, id: str) -> Record:
    """Deletes a customer."""
    find("customers", tenant, id)
    del TABLES["customers"][id]
    return {"deleted": id}


@tool("POST", "/calls")
def log_call(tenant: str, customer: str, summary: str) -> Record:
    """Notes down a phone call."""
    find("customers", tenant, customer)
    return add("calls", tenant, customer=customer, summary=summary)


@tool("POST", "/reminders")
def send_reminder(tenant: str, customer: str) -> Record:
    """Mails a customer a payment reminder, and waits for their mail server to take it."""
    mail_seconds = find("customers", tenant, customer).get("mail_seconds", 0)
    reminder = add("reminders", tenant, customer=customer)
    time.sleep(mail_seconds)
    return reminder


@tool("GET", "/invoices/{id}")
def get_invoice(tenant: str, id: str) -> Record:
    """Shows an invoice."""
    return find("invoices", tenant, id)


@tool("POST", "/invoices")
def create_invoice(tenant: str, customer: str, total: int) -> Record:
    """Bills a customer."""
    find("customers", tenant, customer)
    return add("invoices", tenant, customer=customer, total=total, status="open")


@tool("POST", "/invoices/{id}/void")
def void_invoice(tenant: str, id: str) -> Record:
    """Cancels an invoice."""
    return update("invoices", tenant, id, status="void")


@tool("POST", "/refunds")
def refund_invoice(tenant: str, invoice: str, amount: int) -> Record:
    """Pays an invoice back."""
    update("invoices", tenant, invoice, status="refunded")
    return add("refunds", tenant, invoice=invoice, amount=amount)


@tool("GET", "/opportunities/{id}")
def get_opportunity(tenant: str, id: str) -> Record:
    """Shows a deal."""
    return find("opportunities", tenant, id)


@tool("POST", "/opportunities")
def create_opportunity(tenant: str, customer: str) -> Record:
    """Opens a deal."""
    find("customers", tenant, customer)
    return add("opportunities", tenant, customer=customer, stage="lead")


@tool("POST", "/stage-changes")
def move_opportunity(tenant: str, opportunity: str, stage: str) -> Record:
    """Moves a deal along: lead, qualified, proposal, and then won or lost."""
    return update("opportunities", tenant, opportunity, stage=stage)


@tool("POST", "/admins")
def add_admin(tenant: str, login: str) -> Record:
    """Gives someone full access to a tenant."""
    return add("admins", tenant, login=login)
