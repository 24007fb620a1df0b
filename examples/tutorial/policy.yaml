apiVersion: callward.dev/v1alpha1
kind: ToolPolicy
metadata:
  name: shop-agent
spec:
  podSelector:
    matchLabels: {app: shop-agent}
  posture: balanced
  mode: enforce
  servers:
    - name: shop
      protocol: http
      url: http://localhost:8765
      dataClass: internal
      tools:
        - {name: get_order, method: GET, path: "/orders/{id}"}
        - {name: refund, method: POST, path: /refunds, domain: payment}
  rules:
    - name: big-refunds
      match: {tools: [refund]}
      when: args.amount > 500
      decision: deny
      message: Refunds over 500 go through the finance team.
