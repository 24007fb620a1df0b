policy: policy.yaml
cases:
  - {tool: get_order, decision: allow, mode: enforce}
  - {tool: refund, args: {amount: 500}, decision: {staging: audit, production: escalate}}
  - {tool: refund, args: {amount: 501}, environment: staging, decision: deny, reason: rule}
