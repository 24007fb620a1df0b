# Bind these with a RoleBinding for one namespace, or with a ClusterRoleBinding for all.
{{- range $role, $verbs := dict "viewer" (list "get" "list" "watch") "approver" (list "get" "list" "watch" "patch") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ merge (dict "name" (print "callward-" $role)) (include "callward.metadata" $ | fromYaml) | toJson }}
rules:
  - apiGroups: [callward.dev]
    resources: [toolapprovals]
    verbs: {{ toJson $verbs }}
  - apiGroups: [callward.dev]
    resources: [toolpolicies, clustertoolpolicies]
    verbs: [get, list, watch]
{{- end }}
