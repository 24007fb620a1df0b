# An agent that reads repositories and works on issues, by any of GitHub's three APIs.
# Merging waits for a person. In production so do other writes, and deleting is denied.
apiVersion: callward.dev/v1alpha1
kind: ToolPolicy
metadata:
  name: triage-agent
spec:
  podSelector:
    matchLabels: {app: triage-agent}
  servers:
    - name: rest
      protocol: http
      url: https://api.github.com
      dataClass: internal
      tools:
        - {name: read_repository, method: GET, path: "/repos/{owner}/{repo}/{*rest}"}
        - {name: search, method: GET, path: "/search/{kind}"}
        - {name: open_issue, method: POST, path: "/repos/{owner}/{repo}/issues", action: create}
        - {name: edit_issue, method: PATCH, path: "/repos/{owner}/{repo}/issues/{number}"}
        - {name: comment, method: POST, path: "/repos/{owner}/{repo}/issues/{number}/comments"}
        - {name: merge, method: PUT, path: "/repos/{owner}/{repo}/pulls/{number}/merge", irreversible: true}
        - {name: delete_ref, method: DELETE, path: "/repos/{owner}/{repo}/git/refs/{*ref}"}

    - name: graphql
      protocol: graphql
      url: https://api.github.com/graphql
      dataClass: internal
      tools: # each root field is a call
        - {name: "*", operation: query}
        - {name: createIssue, operation: mutation, action: create}
        - {name: addComment, operation: mutation}
        - {name: mergePullRequest, operation: mutation, irreversible: true}
        - {name: deleteRef, operation: mutation, action: delete}

    - name: mcp
      protocol: mcp
      url: https://api.githubcopilot.com/mcp/
      dataClass: internal
      tools: # a pattern also covers the tools that the server adds later
        - {name: "get_*", action: read}
        - {name: "list_*", action: read}
        - {name: "search_*", action: read}
        - {name: "*_read", action: read}
        - {name: "*_secret_scanning_*", action: read, domain: secrets} # more literal text, so it wins
        - {name: issue_write, action: write}
        - {name: add_issue_comment, action: write}
        - {name: merge_pull_request, action: write, irreversible: true}
        - {name: delete_file, action: delete}

  exceptions:
    - match: {tools: [comment, addComment, add_issue_comment]}
      decision: audit
      reason: Commenting is this agent's job.
