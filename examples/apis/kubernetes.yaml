# The cluster's own API, for kubectl or a client library with its in-cluster configuration.
# The agent may get and watch anything but Secrets. In production, changes and exec wait for a person,
# and deleting is denied. RBAC still applies: this only narrows what the service account may do.
apiVersion: callward.dev/v1alpha1
kind: ToolPolicy
metadata:
  name: cluster-agent
spec:
  podSelector:
    matchLabels: {app: cluster-agent}
  servers:
    - name: kubernetes
      protocol: http
      url: https://kubernetes.default.svc
      dataClass: internal
      tools:
        - {name: read, method: GET, path: "/{*rest}"}
        - {name: change, methods: [POST, PUT, PATCH], path: "/{*rest}"}
        - {name: delete, method: DELETE, path: "/{*rest}"}

        # More specific paths win over those three.
        - name: exec # only this may switch protocols, so attach and port-forward are denied
          methods: [GET, POST]
          path: /api/v1/namespaces/{namespace}/pods/{pod}/exec
          action: write
          domain: shell
          upgrade: true
        - name: secrets # the reply to a change holds the Secret too
          methods: [GET, POST, PUT, PATCH]
          path: /api/v1/namespaces/{namespace}/secrets/{*name}
          domain: secrets
        - {name: all_secrets, method: GET, path: /api/v1/secrets, domain: secrets}
        - name: create_token
          method: POST
          path: /api/v1/namespaces/{namespace}/serviceaccounts/{name}/token
          action: grant
        - name: change_rbac
          methods: [POST, PUT, PATCH]
          path: /apis/rbac.authorization.k8s.io/{*rest}
          action: grant

  rules:
    - name: no-secrets
      match: {tools: [secrets, all_secrets]}
      decision: deny
      message: This agent does not use Secrets.
    # The old /watch/ paths also serve Secrets, and /proxy reaches any pod or node.
    - name: no-side-doors
      match: {servers: [kubernetes]}
      when: path.matches('^/api/v1/(watch|(nodes|namespaces/[^/]+/(pods|services))/[^/]+/proxy)(/|$)')
      decision: deny
      message: Use the resource's own path.
