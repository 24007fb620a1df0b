# The platform's guardrail for every agent in production. It grants nothing, and no ToolPolicy can
# loosen it.
apiVersion: callward.dev/v1alpha1
kind: ClusterToolPolicy
metadata:
  name: production-guardrail
spec:
  namespaceSelector:
    matchExpressions: # production has many spellings, so name the namespaces to leave out
      - {key: callward.dev/environment, operator: NotIn, values: [development, staging]}
  posture: permissive # the mildest that any namespace can get

  # These labels hold whatever a namespace calls the same server or route.
  servers:
    - name: crm
      protocol: http
      url: https://crm.example.com/api
      dataClass: customer_pii
      tools:
        - {name: erase_customer, method: DELETE, path: "/customers/{id}", irreversible: true}

  # The most that a ToolPolicy may pass through unjudged.
  passthrough:
    - {host: api.openai.com, port: 443}
    - {host: api.anthropic.com, port: 443}

  rules:
    - name: keep-customers
      match: {tools: [erase_customer]}
      decision: deny
      message: Customer records are erased by the privacy team.
