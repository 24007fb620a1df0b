# git over HTTPS. The agent may clone and fetch any repository, and push only to those of acme.
# In production a push waits for a person.
apiVersion: callward.dev/v1alpha1
kind: ToolPolicy
metadata:
  name: coding-agent
spec:
  podSelector:
    matchLabels: {app: coding-agent}
  servers:
    - name: git
      protocol: http
      url: https://github.com
      dataClass: internal
      tools:
        # Both start at the same path, and the query tells them apart.
        - name: start_fetch
          method: GET
          path: /{owner}/{repo}/info/refs
          when: query.service == 'git-upload-pack'
        - name: start_push
          method: GET
          path: /{owner}/{repo}/info/refs
          when: query.service == 'git-receive-pack'
        - {name: fetch, method: POST, path: "/{owner}/{repo}/git-upload-pack", action: read}
        - {name: push, method: POST, path: "/{owner}/{repo}/git-receive-pack", domain: git}

  rules:
    - name: own-repositories
      match: {tools: [start_push, push]}
      when: call.params.owner != 'acme'
      decision: deny
      message: Push only to repositories of acme.
