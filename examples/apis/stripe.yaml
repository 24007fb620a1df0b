# An agent that looks payments up and refunds them. Small refunds run, larger ones wait for a person,
# and the largest are denied. Amounts are in the currency's smallest unit, such as cents.
apiVersion: callward.dev/v1alpha1
kind: ToolPolicy
metadata:
  name: billing-agent
spec:
  podSelector:
    matchLabels: {app: billing-agent}
  servers:
    - name: stripe
      protocol: http
      url: https://api.stripe.com/v1
      environment: production # live keys move real money from any namespace
      dataClass: restricted
      tools:
        - {name: read_charges, method: GET, path: "/charges/{*rest}"}
        - {name: read_payments, method: GET, path: "/payment_intents/{*rest}"}
        - {name: read_refunds, method: GET, path: "/refunds/{*rest}"}
        - name: refund
          method: POST
          path: /refunds
          domain: payment
          irreversible: true
          arguments: # a form's values are text until a schema gives them types
            type: object
            required: [amount] # without one, Stripe refunds the whole charge
            properties:
              amount: {type: integer, minimum: 1}
              metadata: {type: object} # sent as metadata[ticket]=...

  rules:
    - name: large-refunds
      match: {tools: [refund]}
      when: args.amount > 50000
      decision: deny
      message: Refunds over 500.00 go through the finance team.

  exceptions:
    - match: {tools: [refund]}
      when: args.amount <= 5000 && has(args.metadata.ticket)
      decision: audit
      reason: Support may refund up to 50.00 against a ticket.
